import type { Counter, Histogram, Meter } from '@opentelemetry/api';
import type { TaskEvent, TaskObserver, TaskView } from 'nestjs-async';
// These add their events to TaskEventMap, and load nothing.
import type {} from 'nestjs-async/batch';
import type {} from 'nestjs-async/durable';
import type {} from 'nestjs-async/scheduling';
import { ERROR_TYPE, errorTypeOf, EXECUTOR, QUEUE, secondsSince, TASK } from './conventions.js';
import { isAttemptAtJob, isPostponed } from './conventions.js';
import type { LabelLimiter, Labels } from './label-limiter.js';

const SCHEDULE = 'nestjs_async.schedule.name';
const ITEM_OUTCOMES = ['read', 'written', 'filtered', 'skipped'] as const;

/** The SDK's own buckets are meant for milliseconds, and background work can take an hour. */
const SECONDS = [0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600];

const TIMERS = {
  'task.queue.duration': 'How long a task waited for a worker.',
  'task.duration': 'How long a task ran, over all its attempts.',
} as const;

const COUNTERS = {
  'executor.task.rejected': ['{task}', 'Tasks that a full executor refused or dropped.'],
  'task.retries': ['{retry}', 'Failed attempts that another one follows.'],
  'task.recoveries': ['{call}', 'Calls whose last attempt failed, and that went to @Recover.'],
  'task.failures': ['{call}', 'Tasks and durable jobs that failed for good.'],
  'task.uncaught_errors': ['{error}', 'Errors that had no caller to receive them.'],
  'schedule.missed_ticks': ['{tick}', 'Scheduled instants that passed without a run.'],
  'schedule.lock.outcomes': ['{outcome}', 'What became of claims on a cluster lock.'],
  'durable.dead_letters': ['{job}', 'Durable jobs that failed for good.'],
  'durable.deadlocks': ['{deadlock}', "Times that all of a queue's jobs waited for each other."],
  'batch.items': ['{item}', 'Items in the chunks that batch steps have committed.'],
} as const;

/** The metrics that are counted from task events. */
export class EventMetrics implements TaskObserver {
  readonly #counters = new Map<string, Counter>();
  readonly #timers = new Map<string, Histogram>();
  readonly #submittedAt = new WeakMap<TaskView, number>();
  readonly #startedAt = new WeakMap<TaskView, number>();

  constructor(private readonly labels: LabelLimiter) {}

  /** Calling it again moves the metrics to another meter. */
  recordOn(meter: Meter): void {
    for (const [name, [unit, description]] of Object.entries(COUNTERS)) {
      this.#counters.set(name, meter.createCounter(`nestjs_async.${name}`, { unit, description }));
    }
    for (const [name, description] of Object.entries(TIMERS)) {
      const options = { unit: 's', description, advice: { explicitBucketBoundaries: SECONDS } };
      this.#timers.set(name, meter.createHistogram(`nestjs_async.${name}`, options));
    }
  }

  /** An alert on a counter's increase misses the first rejections unless the series starts at 0. */
  startAtZero(executor: string): void {
    this.#count('executor.task.rejected', { [EXECUTOR]: executor }, 0);
  }

  onEvent(event: TaskEvent): void {
    switch (event.type) {
      case 'submitted':
        return void this.#submittedAt.set(event.task, performance.now());
      case 'started':
        this.#startedAt.set(event.task, performance.now());
        return this.#time('task.queue.duration', this.#submittedAt.get(event.task), {
          [EXECUTOR]: event.task.executor,
        });
      case 'completed':
        return this.#timeRun(event.task);
      case 'failed':
        return this.#onFailed(event);
      case 'rejected':
        return this.#count('executor.task.rejected', { [EXECUTOR]: event.task.executor });
      case 'retrying':
        return this.#count('task.retries', failureLabels(event));
      case 'recovering':
        return this.#count('task.recoveries', failureLabels(event));
      case 'uncaught':
        return this.#count('task.uncaught_errors', failureLabels(event));
      case 'schedule.missed':
        return this.#count('schedule.missed_ticks', { [SCHEDULE]: event.job }, event.count);
      case 'schedule.lock':
        return this.#count('schedule.lock.outcomes', { [SCHEDULE]: event.job }, 1, {
          'nestjs_async.lock.outcome': event.outcome,
        });
      case 'durable.dead-letter':
        this.#count('task.failures', failureLabels(event));
        return this.#count('durable.dead_letters', { [QUEUE]: event.queue, [TASK]: event.name });
      case 'durable.deadlock':
        return this.#count('durable.deadlocks', { [QUEUE]: event.queue });
      case 'batch.progress':
        return this.#countItems(event);
    }
  }

  #onFailed({ task, error }: TaskEvent<'failed'>): void {
    this.#timeRun(task, isPostponed(task, error) ? {} : { [ERROR_TYPE]: errorTypeOf(error) });
    if (!isAttemptAtJob(task))
      this.#count('task.failures', failureLabels({ name: task.name, error }));
  }

  #timeRun(task: TaskView, more?: Labels): void {
    const labels = { [EXECUTOR]: task.executor, [TASK]: task.name, ...more };
    this.#time('task.duration', this.#startedAt.get(task), labels);
  }

  #countItems({ job, step, chunk }: TaskEvent<'batch.progress'>): void {
    const names = { 'nestjs_async.batch.job.name': job, 'nestjs_async.batch.step.name': step };
    for (const outcome of ITEM_OUTCOMES) {
      const fixed = { 'nestjs_async.batch.item.outcome': outcome };
      this.#count('batch.items', names, chunk[outcome], fixed);
    }
  }

  /** @param fixed labels whose few values are ours, so they need no limit */
  #count(name: keyof typeof COUNTERS, labels: Labels, amount = 1, fixed?: Labels): void {
    this.#counters.get(name)?.add(amount, { ...this.labels.bound(labels), ...fixed });
  }

  #time(name: keyof typeof TIMERS, start: number | undefined, labels: Labels): void {
    if (start === undefined) return;
    this.#timers.get(name)?.record(secondsSince(start), this.labels.bound(labels));
  }
}

function failureLabels({ name, error }: { name: string; error: unknown }): Labels {
  return { [TASK]: name, [ERROR_TYPE]: errorTypeOf(error) };
}
