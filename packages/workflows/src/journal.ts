import { performance } from 'node:perf_hooks';
import { History, type ClaimedWorkflow, type WorkflowHost } from 'nestjs-async/internal/durable';
import { CANCEL_SIGNAL, PROMOTE_SIGNAL } from 'nestjs-async/internal/engine';
import type { ChildGroup, Entry, StoredSignal } from 'nestjs-async/internal/engine';

/** The workflow is no longer this worker's, or the store is gone at shutdown. */
export class Interrupted extends Error {}

/** A claimed workflow's side of the store: its history, its inbox and its clock. */
export class Journal {
  history = new History();
  /** Those that users have sent, in their order. */
  readonly signals: StoredSignal[] = [];
  /** As the last read has found them. */
  groups = new Map<string, ChildGroup>();
  isCancelled = false;
  /** The workflow's age at the last read. Every signal from before then is known. */
  readAt = 0;
  /** The `Inbox.version` of the last read. */
  seen = 0;
  /** The highest version that the store has told of since the last read began. */
  #toldVersion = 0;
  #position = 0;
  #promotion: StoredSignal | undefined;
  #clock = { age: 0, at: performance.now() };

  constructor(
    private readonly host: WorkflowHost,
    private readonly workflow: ClaimedWorkflow,
  ) {}

  /** The workflow's age now. */
  get age(): number {
    return this.#clock.age + performance.now() - this.#clock.at;
  }

  /** Whether the inbox is known to have changed since the last read. */
  get isStale(): boolean {
    return this.#toldVersion > this.seen;
  }

  async load(): Promise<void> {
    this.history = new History(await this.entries());
    await this.read([]);
  }

  entries(): Promise<{ key: string; data: string }[]> {
    return this.use(() => this.host.engine.workflows.entries(this.workflow.id));
  }

  /** For any other use of the store. It waits for the end of an outage. */
  use<Result>(work: () => Promise<Result>): Promise<Result> {
    return this.#orInterrupt(this.host.persistently(work));
  }

  /** @returns whether that is news */
  noteVersion(version: number): boolean {
    this.#toldVersion = Math.max(this.#toldVersion, version);
    return version > this.seen;
  }

  async read(groups: readonly string[]): Promise<void> {
    const request = { id: this.workflow.id, after: this.#position, groups };
    // A store that has lost its last writes would never reach that version, however often it is read.
    this.#toldVersion = 0;
    const inbox = await this.#orInterrupt(this.host.inbox(request));
    if (!inbox) throw new Interrupted();
    this.#clock = { age: inbox.age, at: performance.now() };
    this.readAt = inbox.age;
    this.seen = inbox.version;
    this.groups = new Map(groups.map((group, index) => [group, inbox.groups[index]!]));
    for (const signal of inbox.signals) {
      this.#position = signal.position;
      if (signal.key === CANCEL_SIGNAL) this.isCancelled = true;
      else if (signal.key === PROMOTE_SIGNAL) this.#promotion = signal;
      else this.signals.push(signal);
    }
  }

  /** Stores the changes to the history in one fenced write. */
  async save(): Promise<void> {
    if (this.history.hasUnsaved) await this.write(this.history.takeUnsaved());
  }

  async write(entries: readonly Entry[]): Promise<void> {
    const { claim } = this.workflow;
    const age = await this.#orInterrupt(this.host.checkpoint({ claim, entries }));
    if (age === undefined) throw new Interrupted();
    this.#clock = { age, at: performance.now() };
  }

  /** Whether `jobs.promote` was called since this age. It says so once for each call. */
  takePromotion(since = 0): boolean {
    const promotion = this.#promotion;
    if (!promotion || promotion.position <= (this.history.state.promoted ?? 0)) return false;
    if (promotion.at < since) return false;
    this.history.updateState({ promoted: promotion.position });
    return true;
  }

  async #orInterrupt<Result>(work: Promise<Result>): Promise<Result> {
    try {
      return await work;
    } catch (error) {
      throw this.host.engine.isOutage(error) ? new Interrupted('', { cause: error }) : error;
    }
  }
}
