import type { TaskMethod } from 'nestjs-async/extension';
import { keepReceipt, MAX_BATCH_BYTES, MAX_BATCH_ITEMS } from 'nestjs-async/internal';
import type { PreparedJob, WorkflowDiverter, WorkflowHost } from 'nestjs-async/internal/durable';
import type { ParentLink } from 'nestjs-async/internal/engine';
import { currentTransaction } from 'nestjs-async/transactions';
import type { ChildCheck } from './ancestry.js';
import { CallCounts } from './call-counts.js';
import { WorkflowUsageError } from './errors.js';
import { hashOf } from './operations.js';

/** By its former names, the store tells an older job of the call's method from another method's. */
export const linkFor = ({ job, method }: PreparedJob, link: ParentLink): ParentLink =>
  job.isChosenId ? { ...link, formerNames: method.formerNames } : link;

/** Takes the `@Durable` calls of a join's callback. They resolve at once, and are stored in batches. */
export class JoinCalls implements WorkflowDiverter {
  /** It is all that a stored child leaves in memory. */
  readonly #counts = new CallCounts();
  readonly #writes = new Set<Promise<unknown>>();
  #bytes = 0;
  #failure: { readonly error: unknown } | undefined;
  #isClosed = false;

  constructor(
    private readonly host: WorkflowHost,
    private readonly prefix: string,
    private readonly parent: ParentLink,
    private readonly check: ChildCheck,
  ) {}

  call(method: TaskMethod, _instance: object, args: unknown[]): Promise<unknown> | undefined {
    if (!method.storesCalls) return undefined;
    const receipt = this.#store(method, args);
    void this.#track(receipt);

    const isFull = this.#writes.size > 2 * MAX_BATCH_ITEMS || this.#bytes > 2 * MAX_BATCH_BYTES;
    const mustWait = isFull || this.#failure || this.#isClosed || currentTransaction();
    const call = mustWait ? receipt.then(() => this.#throwIfFailed()) : Promise.resolve();
    // `close` fails the join, so a call that nobody awaits needs no other report.
    if (!this.#isClosed) call.catch(() => {});
    keepReceipt(call, receipt, args);
    return call;
  }

  resultOf(): Promise<never> {
    const error = new WorkflowUsageError(
      "resultOf() was called in a join's callback, where it would hold a slot that the child may " +
        'need. Make a plain call there, or use resultOf() in the body.',
    );
    this.#failure ??= { error };
    return Promise.reject(error);
  }

  /** Waits for the writes, and rejects if one has failed. */
  async close(): Promise<void> {
    while (this.#writes.size > 0) await Promise.all(this.#writes);
    this.#isClosed = true;
    this.#throwIfFailed();
  }

  async #store(method: TaskMethod, args: unknown[]): Promise<{ id: string }> {
    if (this.#isClosed) {
      throw new WorkflowUsageError(
        `${method.name} was called after the callback of its join had ended. Await it there.`,
      );
    }
    const prepared = this.host.prepare(method, args);
    this.check(prepared);
    const { job } = prepared;
    const id = job.isChosenId ? job.id : this.#idOf(prepared, args);
    const change = { id, parent: linkFor(prepared, this.parent) };
    const transaction = currentTransaction();
    // What a transaction has committed reaches the engine a little later, and the join must not count
    // its children before that. A parent takes an id only once, so the job is also stored directly.
    if (transaction?.isOpen) {
      transaction.afterCompletion(
        (outcome) => outcome === 'committed' && this.#track(prepared.store(change)),
      );
    }
    this.#bytes += job.call.payload.length;
    try {
      return { id: await prepared.store(change) };
    } finally {
      this.#bytes -= job.call.payload.length;
    }
  }

  /** It never rejects. */
  #track(stored: Promise<unknown>): Promise<unknown> {
    const write: Promise<unknown> = stored
      .catch((error: unknown) => (this.#failure ??= { error }))
      .then(() => this.#writes.delete(write));
    this.#writes.add(write);
    return write;
  }

  /** Not from the order of the calls, which a query may change when the callback runs again. */
  #idOf({ method }: PreparedJob, args: unknown[]): string {
    const hash = hashOf(`${method.oldestName} ${method.codec.encode({ args }).payload}`, 24);
    return `${this.prefix}-${hash}-${this.#counts.add(hash)}`;
  }

  #throwIfFailed(): void {
    if (this.#failure) throw this.#failure.error;
  }
}
