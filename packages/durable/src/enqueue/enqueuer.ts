import { createHash, randomUUID } from 'node:crypto';
import { types } from 'node:util';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { invalidOption, parseDuration } from 'nestjs-async/internal';
import {
  currentTransaction,
  NoTransactionError,
  type Transaction,
} from 'nestjs-async/transactions';
import type { DurableMethod } from '../durable-methods.js';
import { ForeignTransactionError } from '../errors.js';
import { FORMAT_VERSION, UNTRIED } from '../format/envelope.js';
import type { JobStore, NewJob } from '../store/job-store.js';
import { HomeDatabase } from './home-database.js';

/** Turns a call into a stored job, inside the caller's transaction if there is one. */
export class Enqueuer {
  readonly #home: HomeDatabase;
  readonly #lastWrites = new WeakMap<Transaction, Promise<void>>();

  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly store: JobStore,
  ) {
    this.#home = new HomeDatabase(store);
  }

  /** Reads the arguments and joins the transaction before its first `await`, as the caller may not wait. */
  async enqueue(method: DurableMethod, args: readonly unknown[]): Promise<void> {
    const transaction = currentTransaction();
    if (!transaction?.isOpen) {
      const job = this.#jobFor(method, args);
      if (transaction) await requireCommit(transaction, method.target.name);
      return this.store.add(method.queue, job);
    }
    const write = this.#enqueueIn(transaction, method, args);
    transaction.join(write);
    return write;
  }

  async #enqueueIn(
    transaction: Transaction,
    method: DurableMethod,
    args: readonly unknown[],
  ): Promise<void> {
    const job = this.#jobFor(method, args);
    if (method.enqueue === 'after-commit') return this.#afterCommit(transaction, method, args, job);

    const { sql } = transaction;
    if (!sql) throw new ForeignTransactionError(method.target.name);
    // In turn, as a connection takes one query at a time. After a failure the commit is lost anyway.
    const turn = this.#lastWrites.get(transaction) ?? this.#home.verify(sql, method.target.name);
    const write = turn.then(() => this.store.addIn(sql, method.queue, job));
    this.#lastWrites.set(transaction, write);
    await write;
  }

  /** The call cannot wait for this write: its caller is what the commit is waiting for. */
  #afterCommit(
    transaction: Transaction,
    { target, queue }: DurableMethod,
    args: readonly unknown[],
    job: NewJob,
  ): void {
    const { contexts, errors, pending } = this.runtime;
    const context = contexts.capture();
    const task = { name: target.name, executor: undefined, args, id: job.envelope.id };
    transaction.afterCompletion((outcome) => {
      if (outcome !== 'committed') return undefined;
      const write = this.store.add(queue, job);
      return pending.track(
        target.name,
        write.catch((error: unknown) => errors.report(error, task, context)),
      );
    });
  }

  #jobFor(method: DurableMethod, args: readonly unknown[]): NewJob {
    const { contexts } = this.runtime;
    const context = contexts.serialize(contexts.capture(), 'storage');
    const payload = method.codec.encode({ args: [...args], context });
    const id = randomUUID();
    return {
      rowId: id,
      dedupeKey: dedupeKeyOf(method, args),
      delay: delayOf(method, args),
      envelope: { v: FORMAT_VERSION, id, name: method.name, ...UNTRIED, ...payload },
    };
  }
}

/** For a call from code that has outlived its transaction. */
async function requireCommit(transaction: Transaction, task: string): Promise<void> {
  if (transaction.status === 'active') await new Promise((end) => transaction.afterCompletion(end));
  if (transaction.status === 'committed') return;
  throw new NoTransactionError(
    `${task} was called in a transaction that had rolled back, so it stored no job.`,
  );
}

function delayOf({ delay = 0, target }: DurableMethod, args: readonly unknown[]): number {
  const given = typeof delay === 'function' ? delay(...args) : delay;
  const wait = types.isDate(given) ? Math.max(given.getTime() - Date.now(), 0) : given;
  return parseDuration(wait, `The delay of ${target.name}`);
}

/** Hashed, so that a key of any length and content fits an index. */
function dedupeKeyOf(method: DurableMethod, args: readonly unknown[]): string | undefined {
  if (!method.dedupeKey) return undefined;
  const key = method.dedupeKey(...args);
  // A missing field must not make every call the duplicate of one job.
  const isKey =
    typeof key === 'string' ? key !== '' : typeof key === 'bigint' || Number.isFinite(key);
  if (!isKey)
    throw invalidOption(`The dedupeKey of ${method.target.name}`, 'text or a number', key);
  const hash = createHash('sha256').update(JSON.stringify([method.name, String(key)]));
  return hash.digest('hex').slice(0, 32);
}
