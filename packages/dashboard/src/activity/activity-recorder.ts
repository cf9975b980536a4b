import type { TaskEvent, TaskObserver, TaskView } from 'nestjs-async';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { summaryOf, type TaskText } from '../task-text.js';
import { FailureLog, type Occurrence } from './failure-log.js';
import { LoadHistory } from './load-history.js';

/** Times are from `performance.now()`, which a change of the system's clock does not move. */
export interface Run {
  readonly id: number;
  readonly startedAt: number;
  retry?: { readonly at: number; readonly error: string };
}

const isObject = (value: unknown): value is object => typeof value === 'object' && value !== null;

/** Remembers, in bounded memory, what the executors themselves do not. */
export class ActivityRecorder implements TaskObserver {
  readonly failures = new FailureLog();
  readonly #since = performance.now();
  readonly #histories = new Map<string, LoadHistory>();
  // Weak, because a task that has timed out goes on running and has no further event.
  readonly #runs = new WeakMap<TaskView, Run>();
  readonly #recorded = new WeakSet<object>();
  #nextId = 1;

  constructor(
    private readonly executors: AsyncRuntime['executors'],
    private readonly text: TaskText,
  ) {}

  onEvent(event: TaskEvent): void {
    switch (event.type) {
      case 'submitted':
        return this.historyOf(event.task.executor).record(performance.now());
      case 'started':
        return void this.runOf(event.task);
      case 'completed':
        return this.historyOf(event.task.executor).record(performance.now(), event.type);
      case 'failed':
      case 'rejected':
        this.historyOf(event.task.executor).record(performance.now(), event.type);
        return this.#addFailure(event.type, event.task.name, event.error, event.task);
      case 'recovering':
        return this.#addFailure('recovered', event.name, event.error, event.task);
      case 'retrying':
        return this.#noteRetry(event);
      case 'uncaught':
        return this.#noteUncaught(event);
    }
  }

  historyOf(executor: string): LoadHistory {
    let history = this.#histories.get(executor);
    if (!history) {
      history = new LoadHistory(this.executors.get(executor, 'DashboardModule'), this.#since);
      this.#histories.set(executor, history);
    }
    return history;
  }

  /** A task whose start was not seen counts from now. */
  runOf(task: TaskView): Run {
    let run = this.#runs.get(task);
    if (!run) this.#runs.set(task, (run = { id: this.#nextId++, startedAt: performance.now() }));
    return run;
  }

  #noteRetry({ task, delay, error }: TaskEvent<'retrying'>): void {
    if (task) this.runOf(task).retry = { at: performance.now() + delay, error: summaryOf(error) };
  }

  /** Most of these were just recorded as a task's outcome. The rest ran on no executor. */
  #noteUncaught({ name, executor, error }: TaskEvent<'uncaught'>): void {
    const isKnown = executor !== undefined && (!isObject(error) || this.#recorded.has(error));
    if (!isKnown) this.failures.add({ kind: 'failed', name, executor, error });
  }

  #addFailure(kind: Occurrence['kind'], name: string, error: unknown, task?: TaskView): void {
    if (isObject(error)) this.#recorded.add(error);
    // A @Retryable method may be called inside some other task, whose arguments are not its own.
    const shown = task?.name === name ? this.text.argumentsOf(name, task.args) : undefined;
    this.failures.add({ kind, name, executor: task?.executor, error, arguments: shown });
  }
}
