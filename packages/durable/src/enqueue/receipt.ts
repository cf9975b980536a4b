import { argumentsBehind, inCleanContext, processWide, receiptOf } from 'nestjs-async/internal';
import { currentDiverter, isResolver, trackWait, type TrackedWait } from 'nestjs-async/internal';
import type { NewJob } from 'nestjs-async/internal/engine';
import { currentTransaction, type Transaction } from 'nestjs-async/transactions';
import type { FinishedOptions } from '../durable-jobs.js';
import type { DurableMethod } from '../durable-methods.js';

/** What the enqueuer answers for a call. */
export interface Receipt {
  /** Of the job that does the work. */
  readonly id: string;
  readonly method: DurableMethod;
  readonly job: NewJob;
  /** The job exists only once this has committed. */
  readonly transaction: Transaction | undefined;
  /** Under `enqueue: 'after-commit'`, the write that follows the commit. */
  readonly afterCommit?: Promise<unknown>;
  readonly results: ResultSource;
}

export interface ResultSource {
  resultOf(receipt: Receipt, options: FinishedOptions, tracked: TrackedWait): Promise<unknown>;
}

/** What a `@Durable` method returns, without the `void` that a plain call gives. */
export type JobResult<Returned> = [WithoutVoid<Returned>] extends [never]
  ? void
  : WithoutVoid<Returned>;

export type WithoutVoid<Value> = Value extends undefined
  ? Value
  : Value extends void
    ? never
    : Value;

/** The calls that `resultOf` has been given, by their lists of arguments. */
export const wantedResults = processWide('wanted-results', () => new WeakSet<object>());

async function receiptFor(user: string, call: Promise<unknown>): Promise<Receipt> {
  const receipt = receiptOf(call);
  if (receipt) return receipt as Promise<Receipt>;
  if (call === undefined) {
    throw new TypeError(`${user}() needs the call itself. Remove the inner await.`);
  }
  await call;
  throw new TypeError(
    `${user}() needs the very promise that a @Durable method returns through an injected ` +
      'reference, and has got another. A mock and an @Async method store no job. An async ' +
      `function around the call makes a new promise: call ${user}() inside it. For a call on ` +
      '`this`, write proxyOf(this).method().',
  );
}

/**
 * Waits for a `@Durable` call as `await` would, and gives the id of its job.
 *
 * @example const { id } = await enqueued(this.exports.run(tenant));
 */
export async function enqueued(call: Promise<unknown>): Promise<{ id: string }> {
  const { id } = await receiptFor('enqueued', call);
  return { id };
}

/**
 * Waits for the job of a `@Durable` call, and gives what its method has returned. It rejects with
 * the job's error if the job is dead, and with `JobCancelledError` if it is cancelled.
 *
 * @example const url = await resultOf(this.exports.run(tenant), { timeout: '30s' });
 */
export function resultOf<Returned>(
  call: Promise<Returned>,
  options: FinishedOptions = {},
): Promise<JobResult<Returned>> {
  // A workflow awaits the job as its child.
  const workflow = currentDiverter() as
    { resultOf?(call: unknown, options: unknown): unknown } | undefined;
  if (workflow?.resultOf) return workflow.resultOf(call, options) as Promise<JobResult<Returned>>;
  const args = argumentsBehind(call);
  if (args) wantedResults.add(args);
  const result = trackWait(async (tracked) => {
    const receipt = await receiptFor('resultOf', call);
    return receipt.results.resultOf(receipt, options, tracked) as Promise<JobResult<Returned>>;
  });
  const transaction = currentTransaction();
  if (!args || !transaction?.isOpen) return result;
  return onlyAfter(transaction.outermost, result, () =>
    Promise.reject(
      new Error(
        'resultOf() was awaited in the transaction that stores its job, which starts only ' +
          'after the commit. Await it after the transaction.',
      ),
    ),
  );
}

/**
 * A transaction that waited for what follows its own commit would wait for ever.
 *
 * @param check runs when the result is awaited in the transaction, and rejects if that is such a wait
 */
export function onlyAfter<Result>(
  transaction: Transaction,
  result: Promise<Result>,
  check: () => Promise<void>,
): Promise<Result> {
  // After a rollback nobody may be left to look at it.
  inCleanContext(() => void result.catch(() => {}));
  const current = (): Promise<Result> =>
    transaction.isOpen && currentTransaction()?.outermost === transaction
      ? check().then(() => result)
      : result;
  return {
    [Symbol.toStringTag]: 'Promise',
    // A mere callback can wait for the commit, and would have nobody to take the error.
    then: (onResult, onError) =>
      onError || isResolver(onResult)
        ? current().then(onResult, onError)
        : onlyAfter(transaction, result.then(onResult), check),
    catch: (onError) => onlyAfter(transaction, result.catch(onError), check),
    finally: (onEnd) => onlyAfter(transaction, result.finally(onEnd), check),
  };
}
