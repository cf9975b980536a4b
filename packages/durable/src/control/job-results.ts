import { setMaxListeners } from 'node:events';
import { currentTask } from 'nestjs-async';
import { findCurrentJob, parseDuration, readOptions, startTimer } from 'nestjs-async/internal';
import type { ErrorDescription } from 'nestjs-async/internal/codec';
import { isFinished, type StoredJob } from 'nestjs-async/internal/engine';
import type { FinishedOptions } from '../durable-jobs.js';
import { hasName } from '../durable-methods.js';
import type { Receipt, ResultSource } from '../enqueue/receipt.js';
import { takenIdError } from '../enqueue/taken-id.js';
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
  /** Resolves once the job is stored, to whether that was with `isWatched`. */
  readonly stored?: () => Promise<boolean>;
  /** Gives the error, if this is not the job that was meant. */
  readonly refuse?: (job: StoredJob) => Error | undefined;
}

/** Waits for the end of jobs, for `finished` and `resultOf`. */
export class JobResults implements ResultSource {
  constructor(
    private readonly watches: JobWatches,
    private readonly deadlocks: Deadlocks,
  ) {}

  async finished(
    id: string,
    options: FinishedOptions,
    stored?: Wait['stored'],
  ): Promise<StoredJob> {
    return (await this.#wait({ user: 'finished', id, options, stored })).job;
  }

  async resultOf(receipt: Receipt, options: FinishedOptions): Promise<unknown> {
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
    const refuse = (found: StoredJob): Error | undefined =>
      receipt.job.isChosenId && !hasName(method, found.name)
        ? takenIdError(method.name, receipt.job.id, found.name)
        : undefined;
    const { job, isFollowed } = await this.#wait({ user: 'resultOf', id, options, stored, refuse });

    if (job.state === 'cancelled') throw new JobCancelledError(name);
    if (job.state === 'dead') throw errorFrom(job.error!);
    if (!job.result) {
      if (isFollowed || !job.isExpired) return undefined;
      throw new Error(
        `${name} has completed, but its result is no longer kept. Give the call to resultOf() ` +
          'before you await it, or raise keepFinished.',
      );
    }
    if (method.codec.canDecode(job.result)) {
      const { result, refusal } = method.codec.decode(job.result);
      if (typeof refusal !== 'string') return result;
      throw new Error(`${name} has completed, but has no result. ${refusal}`);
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
    stored,
    refuse,
  }: Wait): Promise<{ job: StoredJob; isFollowed: boolean }> {
    const { timeout, signal } = readOptions(options, parsers, user);
    // A task that is stopped must not go on waiting.
    const signals = [signal, currentTask()?.signal].filter((each) => each !== undefined);
    for (const each of signals) each.throwIfAborted();
    const waiter = findCurrentJob()?.id;
    const cleanUps: (() => void)[] = [];
    let hasEnded = false;
    try {
      return await new Promise((resolve, reject: (error: unknown) => void) => {
        for (const each of signals) cleanUps.push(onAbort(each, reject));
        let wait: JobWait | undefined;
        if (waiter !== undefined) {
          wait = { waiter, since: performance.now(), fail: reject };
          cleanUps.push(this.deadlocks.add(wait));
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
          if (!hasEnded)
            cleanUps.push(this.watches.observe(id, { next, error: reject }, isWatched));
        };
        if (stored) stored().then(observe).catch(reject);
        else observe(false);
      });
    } finally {
      hasEnded = true;
      for (const cleanUp of cleanUps) cleanUp();
    }
  }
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
