import type { TaskMethod } from 'nestjs-async/extension';
import { divertCalls, keepReceipt, MAX_BATCH_BYTES, MAX_BATCH_ITEMS } from 'nestjs-async/internal';
import { keyOf, type History, type PreparedJob } from 'nestjs-async/internal/durable';
import type { WorkflowCall, WorkflowDiverter, WorkflowHost } from 'nestjs-async/internal/durable';
import { UNFINISHED } from 'nestjs-async/internal/engine';
import type { ChildCounts, JobKeys, JobState, ParentLink } from 'nestjs-async/internal/engine';
import { currentTransaction } from 'nestjs-async/transactions';
import { CallCounts } from './call-counts.js';
import { WorkflowUsageError } from './errors.js';
import type { Journal } from './journal.js';
import { hashOf } from './operations.js';

export const hasEnded = ({ total, completed, recovered, dead, cancelled }: ChildCounts): boolean =>
  completed + recovered + dead + cancelled >= total;

/** By its former names, the store tells an older job of the call's method from another method's. */
const linkFor = ({ job, method }: PreparedJob, link: ParentLink): ParentLink =>
  job.isChosenId ? { ...link, formerNames: method.formerNames } : link;

/** Throws for a job that could never start as a child. */
type ChildCheck = (child: PreparedJob) => void;

/** The jobs that one workflow stores. Each has an id that it gets again if its operation is repeated. */
export class Children {
  /** Of the workflow itself, once they have been read. */
  #keys: JobKeys | undefined;

  constructor(
    private readonly host: WorkflowHost,
    private readonly workflow: WorkflowCall,
    private readonly journal: Journal,
  ) {}

  get #history(): History {
    return this.journal.history;
  }

  groupOf(name: string): string {
    return keyOf(this.#history.requests.get(name)!.request);
  }

  /** For a call in the body. It gives the id of the job that does the work. */
  async store(name: string, prepared: PreparedJob, isChild: boolean): Promise<string> {
    if (isChild) {
      await this.#readKeys();
      this.#refuseHeldKey(prepared);
    }
    const id = prepared.job.isChosenId ? prepared.job.id : this.#prefixOf(name);
    const link = { id: this.workflow.id, group: this.groupOf(name), wantsOutcome: true };
    const parent = isChild ? linkFor(prepared, link) : undefined;
    return this.host.persistently(() => prepared.store({ id, parent }));
  }

  /** Runs the callback of a join, and resolves when all its jobs are stored. */
  async fill(name: string, addJobs: () => unknown): Promise<void> {
    const link = { id: this.workflow.id, group: this.groupOf(name) };
    await this.#readKeys();
    const calls = new JoinCalls(this.host, this.#prefixOf(name), link, this.#refuseHeldKey);
    try {
      await divertCalls(calls, addJobs);
    } finally {
      await calls.close();
    }
    // An earlier attempt may have left children in an outbox.
    await this.host.flush();
  }

  /** Gives the dead children of an operation new attempts. */
  async retry(name: string): Promise<void> {
    const { controls } = this.host.engine;
    const { jobId } = this.#history.get(name);
    if (jobId) return void (await this.journal.use(() => controls.retry([jobId])));
    // The store lists children only by their parent. One whose id tells nothing may be of this join.
    const others = this.#history
      .where(({ isStored }) => !!isStored)
      .filter((each) => each !== name);
    const prefixes = others.map((each) => this.#history.get(each).jobId ?? this.#prefixOf(each));
    await this.#forEachPage(['dead'], (ids) =>
      controls.retry(ids.filter((id) => !prefixes.some((prefix) => id.startsWith(prefix)))),
    );
  }

  /** Cancels the unfinished children, and tells whether all have ended. A workflow takes its time. */
  async cancel(): Promise<boolean> {
    const groups = [...this.#history.requests.values()]
      .filter(({ request }) => request.kind === 'child' || request.kind === 'join')
      .map(({ request }) => keyOf(request));
    const haveEnded = async (): Promise<boolean> => {
      await this.journal.read(groups);
      return [...this.journal.groups.values()].every(hasEnded);
    };
    if (groups.length === 0 || (await haveEnded())) return true;
    const { controls } = this.host.engine;
    await this.#forEachPage(UNFINISHED, (ids) => controls.cancel(ids));
    return haveEnded();
  }

  /** Only a workflow with an order key or a debounce pays for this read, once in a claim. */
  async #readKeys(): Promise<void> {
    const { id, method } = this.workflow;
    if (this.#keys || !(method.orderKey ?? method.debounce)) return;
    const [job] = await this.host.persistently(() => this.host.engine.reader.get([id]));
    this.#keys = job?.keys ?? {};
  }

  /** A workflow keeps these keys while it waits, so it and its child would wait for each other. */
  readonly #refuseHeldKey: ChildCheck = ({ job: { keys }, method }) => {
    const { order, debounce } = this.#keys ?? {};
    const isOrder = order !== undefined && order === keys?.order;
    const isDebounce = debounce !== undefined && debounce.key === keys?.debounce?.key;
    if (!isOrder && !isDebounce) return;
    throw new WorkflowUsageError(
      `${this.workflow.method.target.name} waits for ${method.target.name}, which has the same ` +
        `${isOrder ? 'order' : 'debounce'} key and so cannot start until the workflow has ended. ` +
        'Give the child another key, or do not wait for it.',
    );
  };

  /** It begins with a time, as other ids do, so that new jobs lie together in an index. */
  #prefixOf(name: string): string {
    const time = this.#history.requests.get(name)!.at.toString(16).padStart(12, '0');
    return `${time}-${hashOf(JSON.stringify([this.workflow.id, this.groupOf(name)]), 20)}`;
  }

  async #forEachPage(states: JobState[], act: (ids: string[]) => Promise<unknown>): Promise<void> {
    const { reader } = this.host.engine;
    const filter = { parent: this.workflow.id, states };
    let after: string | undefined;
    do {
      const request = { limit: MAX_BATCH_ITEMS, after };
      const { items, next } = await this.journal.use(() => reader.listIds(filter, request));
      if (items.length > 0) await this.journal.use(() => act([...items]));
      after = next;
    } while (after !== undefined);
  }
}

/** Takes the `@Durable` calls of a join's callback. They resolve at once, and are stored in batches. */
class JoinCalls implements WorkflowDiverter {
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
