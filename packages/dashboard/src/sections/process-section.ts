import { hostname } from 'node:os';
import type { TaskView } from 'nestjs-async';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { ActivityRecorder, type Run } from '../activity/activity-recorder.js';
import { HISTORY_SECONDS } from '../activity/load-history.js';
import { clip, type TaskText } from '../task-text.js';
import { pageOf, type Section } from './section.js';

interface RunningTask {
  readonly task: TaskView;
  readonly run: Run;
}

/** Executors, running tasks and recent failures: what this process alone knows. */
export function processSection({ executors, events }: AsyncRuntime, text: TaskText): Section {
  const recorder = new ActivityRecorder(executors, text);
  events.observe(recorder);

  const oldestFirst = (): RunningTask[] =>
    executors
      .all()
      .flatMap((executor) => executor.activeTasks())
      .map((task) => ({ task, run: recorder.runOf(task) }))
      .sort((one, other) => one.run.id - other.run.id);

  const toRow = ({ task, run: { id, startedAt, retry } }: RunningTask): object => {
    const now = performance.now();
    return {
      id,
      name: clip(task.name),
      arguments: text.argumentsOf(task.name, task.args),
      worker: task.worker === 'caller' ? `${task.executor}, by its caller` : task.worker,
      attempt: task.attempt,
      age: Math.round(now - startedAt),
      isAborted: task.signal.aborted,
      retryIn: retry && retry.at > now ? Math.round(retry.at - now) : undefined,
      lastError: retry?.error,
    };
  };

  return {
    views: {
      executors() {
        const [oldest] = oldestFirst();
        const now = performance.now();
        return {
          process: { host: hostname(), pid: process.pid, uptime: process.uptime() * 1000 },
          historySeconds: HISTORY_SECONDS,
          oldest: oldest && { name: clip(oldest.task.name), age: now - oldest.run.startedAt },
          // JSON turns a limit of Infinity into null.
          executors: executors.all().map((executor) => ({
            name: executor.name,
            ...executor.limits,
            ...executor.stats(),
            history: recorder.historyOf(executor.name).read(now),
          })),
        };
      },
      running: (query) => pageOf(oldestFirst(), query, toRow),
      failures: (query) => pageOf(recorder.failures.latestFirst(), query, (failure) => failure),
    },
  };
}
