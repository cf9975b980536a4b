import type { TaskEvent, TaskObserver, TaskView } from 'nestjs-async';
import type {} from 'nestjs-async/durable';
import type { AsyncRuntime } from 'nestjs-async/extension';
import type { Formatter } from '../text.js';
import { FailureLog, type Occurrence } from './failure-log.js';
import { LoadHistory, noCounts, OUTCOMES, type Counts, type Outcome } from './load-history.js';

/** Times are from `performance.now()`, which a change of the system's clock does not move. */
export interface Run {
  readonly id: number;
  readonly startedAt: number;
  retry?: { readonly at: number; readonly error: unknown };
  /** Set once its `@Recover` method has started. */
  recovery?: { readonly error: unknown };
  /** If its body still runs, it has ignored an abort. */
  hasFailed?: boolean;
}

const DURABLE_PREFIX = 'durable:';

/** Stands in for the executor of calls that have none, as with `@Retryable` alone. */
const NO_EXECUTOR = { stats: () => ({ active: 0, queued: 0 }) };

const isObject = (value: unknown): value is object => typeof value === 'object' && value !== null;

export function queueOf(executor: string): string | undefined {
  return executor.startsWith(DURABLE_PREFIX) ? executor.slice(DURABLE_PREFIX.length) : undefined;
}

/** Remembers, in bounded memory, what the executors themselves do not. */
export class ActivityRecorder implements TaskObserver {
  readonly failures = new FailureLog();
  readonly #since = performance.now();
  readonly #histories = new Map<string | undefined, LoadHistory>();
  // Weak, because a task that has timed out goes on running and has no further event.
  readonly #runs = new WeakMap<TaskView, Run>();
  readonly #seenErrors = new WeakSet<object>();
  /** By error, the attempt that a dead letter may be about. Its own event has no arguments. */
  readonly #failedAttempts = new WeakMap<object, TaskView>();
  #nextId = 1;

  constructor(
    private readonly executors: AsyncRuntime['executors'],
    private readonly formatter: Formatter,
  ) {}

  onEvent(event: TaskEvent): void {
    switch (event.type) {
      case 'submitted':
        return this.#count(event.task.executor);
      case 'started':
        return void this.runOf(event.task);
      case 'completed':
        return this.#onCompleted(event.task);
      case 'failed':
        return this.#onFailed(event);
      case 'rejected':
        return this.#add('rejected', event.task.name, event.error, event.task);
      case 'retrying':
        return this.#onRetrying(event);
      case 'recovering':
        return this.#onRecovering(event);
      case 'durable.dead-letter':
        return this.#onDeadLetter(event);
      case 'uncaught':
        return this.#onUncaught(event);
    }
  }

  historyOf(executor: string | undefined): LoadHistory {
    let history = this.#histories.get(executor);
    if (!history) {
      const found = executor === undefined ? undefined : this.executors.find(executor);
      history = new LoadHistory(found ?? NO_EXECUTOR, this.#since);
      this.#histories.set(executor, history);
    }
    return history;
  }

  /** The outcomes of the whole process, for as far back as the histories go. */
  recentCounts(now: number): Counts {
    const counts = noCounts();
    for (const history of this.#histories.values()) {
      for (const outcome of OUTCOMES) {
        for (const count of history.series(outcome, now)) counts[outcome] += count;
      }
    }
    return counts;
  }

  /** A task whose start was not seen counts from now. */
  runOf(task: TaskView): Run {
    let run = this.#runs.get(task);
    if (!run) this.#runs.set(task, (run = { id: this.#nextId++, startedAt: performance.now() }));
    return run;
  }

  #onCompleted(task: TaskView): void {
    const { recovery } = this.runOf(task);
    if (recovery) this.#add('recovered', task.name, recovery.error, task);
    else this.#count(task.executor, 'completed');
  }

  #onFailed({ task, error }: TaskEvent<'failed'>): void {
    this.runOf(task).hasFailed = true;
    if (task.queue === undefined) return this.#add('failed', task.name, error, task);
    // A later event tells whether the job is retried, recovered or dead.
    this.#count(task.executor);
    if (!isObject(error)) return;
    this.#seenErrors.add(error);
    this.#failedAttempts.set(error, task);
  }

  #onRetrying({ task, name, delay, error }: TaskEvent<'retrying'>): void {
    if (task) this.runOf(task).retry = { at: performance.now() + delay, error };
    this.#add('retried', name, error, task);
  }

  /** A task counts as recovered only if its `@Recover` method returns. */
  #onRecovering({ task, name, error }: TaskEvent<'recovering'>): void {
    if (task?.name === name) this.runOf(task).recovery = { error };
    else this.#add('recovered', name, error, task);
  }

  #onDeadLetter({ queue, name, error }: TaskEvent<'durable.dead-letter'>): void {
    const task = isObject(error) ? this.#failedAttempts.get(error) : undefined;
    this.#add('failed', name, error, task ?? { name, executor: DURABLE_PREFIX + queue });
  }

  /** Most of these have just been recorded as a task's outcome. The rest ran on no executor. */
  #onUncaught({ name, executor, error }: TaskEvent<'uncaught'>): void {
    const isKnown = executor !== undefined && (!isObject(error) || this.#seenErrors.has(error));
    if (!isKnown) this.#add('failed', name, error, { name, executor });
  }

  #add(outcome: Occurrence['outcome'], name: string, error: unknown, task?: Source): void {
    if (isObject(error)) this.#seenErrors.add(error);
    this.#count(task?.executor, outcome);
    // A @Retryable method may be called inside some other task, whose arguments are not its own.
    const shown = task?.name === name ? this.formatter.argumentsOf(name, task.args) : undefined;
    this.failures.add({ outcome, name, error, arguments: shown });
  }

  #count(executor: string | undefined, outcome?: Outcome): void {
    this.historyOf(executor).record(performance.now(), outcome);
  }
}

/** The task in which something has failed, as far as it is known. */
interface Source {
  readonly name: string;
  readonly executor: string | undefined;
  readonly args?: readonly unknown[];
}
