import { setMaxListeners } from 'node:events';
import { currentTask, TaskTimeoutError } from 'nestjs-async';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { Batcher, parseDuration, readOptions, retryOutages } from 'nestjs-async/internal';
import { startTimer, type TrackedWait } from 'nestjs-async/internal';
import type { ErrorDescription } from 'nestjs-async/internal/codec';
import {
  isFinished,
  type JobEngine,
  type NewJob,
  type StoredJob,
} from 'nestjs-async/internal/engine';
import type { FinishedOptions } from '../durable-jobs.js';
import { sizeOf } from '../enqueue/new-job.js';
import type { Receipt, ResultSource } from '../enqueue/receipt.js';
import { ifTaken } from '../enqueue/taken-id.js';
import { requireCommit } from '../enqueue/transaction-writer.js';
import { JobCancelledError } from '../errors.js';
import type { Deadlocks, JobWait } from './deadlocks.js';
import type { JobWatches } from './job-watches.js';

const parsers = { timeout: parseDuration, signal: (value: unknown) => value as AbortSignal };

interface Wait {
  /** `'finished'` or `'resultOf'`, for errors. */
  readonly user: string;
  readonly id: string;
  readonly options: FinishedOptions;
  readonly tracked: TrackedWait;
  /** Resolves once the job is stored, to whether that was with `isWatched`. */
  readonly stored?: () => Promise<boolean>;
  /** Gives the error, if this is not the job that was meant. */
  readonly refuse?: (job: StoredJob) => Error | undefined;
  /** The job that awaits this has been cancelled or has timed out. It never rejects. */
  readonly onStop?: () => Promise<void>;
}

export interface JobResultsParts {
  readonly runtime: AsyncRuntime;
  readonly engine: JobEngine;
  readonly watches: JobWatches;
  readonly deadlocks: Deadlocks;
  /** Moves these jobs to the engine, if an outbox holds them. */
  readonly catchUp: (ids: readonly string[]) => Promise<unknown>;
  readonly onTrouble: (error: unknown) => void;
}

/** Waits for the end of jobs, for `finished` and `resultOf`. */
export class JobResults implements ResultSource {
  readonly #cancels: Batcher<NewJob>;

  constructor(private readonly parts: JobResultsParts) {
    const isOutage = (error: unknown): boolean => parts.engine.isOutage(error);
    this.#cancels = new Batcher<NewJob>({
      write: (calls) => retryOutages(() => this.#cancelCreatedBy(calls), isOutage),
      isOutage,
      sizeOf,
    });
  }

  async finished(
    id: string,
    options: FinishedOptions,
    tracked: TrackedWait,
    stored?: Wait['stored'],
  ): Promise<StoredJob> {
    return (await this.#wait({ user: 'finished', id, options, tracked, stored })).job;
  }

  async resultOf(
    receipt: Receipt,
    options: FinishedOptions,
    tracked: TrackedWait,
  ): Promise<unknown> {
    const { id, method, transaction } = receipt;
    const { name } = method.target;
    const stored = async (): Promise<boolean> => {
      if (transaction) {
        // Also if it has committed, because the write of an after-commit job begins in such a hook.
        await new Promise((end) => transaction.afterCompletion(end));
        await requireCommit(transaction, name);
        await receipt.afterCommit;
      }
      return receipt.job.isWatched === true;
    };
    const refuse = (found: StoredJob): Error | undefined => ifTaken(receipt, found);
    const onStop = async (): Promise<void> => {
      // The store does not tell whether a call with a chosen id was the first.
      if (receipt.job.isChosenId) return;
      const cancel = (): Promise<void> =>
        this.#cancels.add(receipt.job).catch(this.parts.onTrouble);
      await this.parts.runtime.pending.track(
        name,
        stored().then(cancel, () => {}),
      );
    };
    const wait = { user: 'resultOf', id, options, tracked, stored, refuse, onStop };
    const { job, isFollowed } = await this.#wait(wait);

    if (job.state === 'cancelled') throw new JobCancelledError(name);
    if (job.state === 'dead') throw errorFrom(job.error!);
    if (!job.result) {
      if (job.error && !job.recovered) throw noResult(name, job.error.message);
      if (isFollowed || !job.isExpired) return undefined;
      throw new Error(
        `${name} has completed, but its result is no longer kept. Give the call to resultOf() ` +
          'before you await it, or raise keepFinished.',
      );
    }
    if (method.codec.canDecode(job.result)) {
      const { result, refusal } = method.codec.decode(job.result);
      if (typeof refusal !== 'string') return result;
      throw noResult(name, refusal);
    }
    throw new Error(
      `${name} has completed, but its result has a class that this process lacks: ` +
        `${job.result.classes!.join(', ')}. Add it to DurableModule.forRoot({ classes }).`,
    );
  }

  async #wait({
    user,
    id,
    options,
    tracked,
    stored,
    refuse,
    onStop,
  }: Wait): Promise<{ job: StoredJob; isFollowed: boolean }> {
    const { timeout, signal } = readOptions(options, parsers, user);
    // A task that is stopped must not go on waiting.
    const stop = currentTask()?.signal;
    const signals = [signal, stop].filter((each) => each !== undefined);
    const { deadlocks, watches } = this.parts;
    const cleanUps: (() => void)[] = [];
    let hasEnded = false;
    try {
      for (const each of signals) each.throwIfAborted();
      return await new Promise((resolve, reject: (error: unknown) => void) => {
        for (const each of signals) cleanUps.push(onAbort(each, reject));
        let wait: JobWait | undefined;
        if (tracked.isInTask) {
          wait = { blockedJobs: tracked.blockedJobs, since: performance.now(), fail: reject };
          cleanUps.push(deadlocks.add(wait));
        }
        if (timeout !== undefined) {
          const problem = `The job ${id} has not finished in ${timeout} ms.`;
          const timer = startTimer(timeout, () =>
            reject(new DOMException(problem, 'TimeoutError')),
          );
          cleanUps.push(() => timer.cancel());
        }
        const next = (job: StoredJob, isFollowed: boolean): void => {
          const refusal = refuse?.(job);
          if (refusal) reject(refusal);
          else if (isFinished(job.state)) resolve({ job, isFollowed });
          else if (wait) wait.awaited = job;
        };
        const observe = (isWatched: boolean): void => {
          if (!hasEnded) cleanUps.push(watches.observe(id, { next, error: reject }, isWatched));
        };
        if (stored) stored().then(observe).catch(reject);
        else observe(false);
      });
    } finally {
      hasEnded = true;
      for (const cleanUp of cleanUps) cleanUp();
      // Before the wait rejects, so that the next attempt is no duplicate of a job that is about to go.
      if (stop?.aborted && isCancelOrTimeout(stop.reason) && tracked.stopsWithJob())
        await onStop?.();
    }
  }

  /** Leaves a job of which a call was a duplicate, and one whose arguments a later call has replaced. */
  async #cancelCreatedBy(calls: readonly NewJob[]): Promise<void> {
    const { engine, catchUp } = this.parts;
    const ids = calls.map(({ id }) => id);
    await catchUp(ids);
    const withCall = calls.some(({ keys }) => keys?.debounce);
    const jobs = await engine.reader.get(ids, { withCall });
    const created = calls.filter(({ id, keys, call }, index) => {
      const job = jobs[index];
      return job?.id === id && (!keys?.debounce || job.call?.payload === call.payload);
    });
    if (created.length > 0) await engine.controls.cancel(created.map(({ id }) => id));
  }
}

export function noResult(name: string, refusal: string): Error {
  return new Error(`${name} has completed, but has no result. ${refusal}`);
}

/** A shutdown or a lost claim only moves the job to another worker. */
function isCancelOrTimeout(reason: unknown): boolean {
  return reason instanceof JobCancelledError || reason instanceof TaskTimeoutError;
}

/** @returns the function that stops listening */
function onAbort(signal: AbortSignal, listener: (reason: unknown) => void): () => void {
  // A job may wait for thousands of others, and Node warns of a leak from the eleventh listener on.
  setMaxListeners(0, signal);
  const abort = (): void => listener(signal.reason);
  signal.addEventListener('abort', abort);
  return () => signal.removeEventListener('abort', abort);
}

/** The error's class stays in the worker. Its name, its message and the rest come back. */
export function errorFrom({ cause, ...fields }: ErrorDescription): Error {
  return Object.assign(new Error(fields.message, cause && { cause: errorFrom(cause) }), fields);
}
