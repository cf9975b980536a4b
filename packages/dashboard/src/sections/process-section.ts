import { hostname } from 'node:os';
import type { TaskView } from 'nestjs-async';
import type { AsyncRuntime, Executor } from 'nestjs-async/extension';
import { ActivityRecorder, queueOf, type Run } from '../activity/activity-recorder.js';
import { HISTORY_SECONDS } from '../activity/load-history.js';
import { clip, errorText, type Formatter } from '../text.js';
import { sliceOf, type Section } from './section.js';

/** How far back the top of the page looks for rejections, and for a queue that does not empty. */
const RECENT_SECONDS = 10;

const CHARTS = ['active', 'queued', 'rejected', 'retried'] as const;

interface RunningTask {
  readonly task: TaskView;
  readonly run: Run;
}

/** Executors, running tasks and recent failures: what this process alone knows. */
export function processSection({ executors, events }: AsyncRuntime, formatter: Formatter): Section {
  const recorder = new ActivityRecorder(executors, formatter);
  events.observe(recorder);

  const oldestFirst = (): RunningTask[] =>
    executors
      .all()
      .flatMap((executor) => executor.activeTasks())
      .map((task) => ({ task, run: recorder.runOf(task) }))
      .sort((one, other) => one.run.id - other.run.id);

  function taskRow({ task, run: { id, startedAt, retry, hasFailed } }: RunningTask): object {
    const now = performance.now();
    return {
      id,
      name: clip(task.name),
      jobId: task.queue === undefined ? undefined : task.id,
      arguments: formatter.argumentsOf(task.name, task.args),
      worker: task.worker === 'caller' ? `${task.executor}, by its caller` : task.worker,
      attempt: task.attempt,
      age: Math.round(now - startedAt),
      isAborted: hasFailed,
      retryIn: retry && retry.at > now ? Math.round(retry.at - now) : undefined,
      lastError: retry && errorText(retry.error),
    };
  }

  /** JSON turns a limit of `Infinity` into `null`. */
  function loadOf(executor: Executor): object {
    const { name, limits } = executor;
    const { active, queued } = executor.stats();
    const recent = (figure: 'queued' | 'rejected'): number[] =>
      recorder.historyOf(name).series(figure, performance.now()).slice(-RECENT_SECONDS);
    return {
      ...{ name, ...limits, active, queued },
      queue: queueOf(name),
      /** Calls that the `'wait'` policy holds until the queue has room. */
      held: Math.max(queued - limits.queueCapacity, 0),
      isQueueLasting: queued > 0 && recent('queued').filter(Boolean).length === RECENT_SECONDS,
      justRejected: recent('rejected').reduce((sum, count) => sum + count),
      aborted: executor.activeTasks().filter((task) => recorder.runOf(task).hasFailed).length,
    };
  }

  function isUsed(executor: Executor): boolean {
    const { active, completed, failed, rejected } = executor.stats();
    return active + completed + failed + rejected > 0;
  }

  /** Only executors that have had a task get charts. Blank ones would push the rest out of sight. */
  function executorRows(now: number): object[] {
    const all = executors.all();
    const charted = all.some(isUsed) ? isUsed : ({ name }: Executor): boolean => name === 'default';
    return all.map((executor) => {
      const history = recorder.historyOf(executor.name);
      const row = { ...loadOf(executor), ...history.sinceBoot };
      if (!charted(executor)) return row;
      const charts = CHARTS.map((figure) => [figure, history.series(figure, now)] as const);
      return { ...row, history: Object.fromEntries(charts) };
    });
  }

  return {
    status: {
      key: 'process',
      store: 'process',
      read: () =>
        Promise.resolve({
          ...{ host: hostname(), pid: process.pid, uptime: process.uptime() * 1000 },
          executors: executors.all().map(loadOf),
        }),
    },
    views: {
      executors() {
        const [oldest] = oldestFirst();
        const now = performance.now();
        return {
          historySeconds: HISTORY_SECONDS,
          oldestAge: oldest && now - oldest.run.startedAt,
          recent: recorder.recentCounts(now),
          executors: executorRows(now),
        };
      },
      running: (query) => sliceOf(oldestFirst(), query, taskRow),
      failures(query) {
        const kinds = recorder.failures.latestFirst();
        const counts = kinds.flatMap((kind) => Object.values(kind.counts));
        const members = counts.reduce((sum, count) => sum + count, 0);
        return { ...sliceOf(kinds, query, (kind) => kind), members };
      },
    },
  };
}
