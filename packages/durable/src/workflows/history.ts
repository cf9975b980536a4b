import type { ErrorDescription, Payload } from 'nestjs-async/internal/codec';
import type { ChildCounts, Entry } from 'nestjs-async/internal/engine';

// What a workflow has stored: one entry for each operation, which is anything that its body can
// await. It is here and not in the workflows package, so that every process can read and rewind it.
// These names are stored: never change them. `at` is in epoch milliseconds, and is only for people.
// Deadlines are on the workflow's own clock, `Inbox.age`.

/** A `job` is a `@Durable` call that is detached, and a `child` one whose result is awaited. */
export type OperationKind = 'step' | 'job' | 'child' | 'join' | 'sleep' | 'signal';

/** What the body has asked for. */
export interface Request {
  /** Such as `'Payments.charge#1'`. */
  readonly name: string;
  readonly kind: OperationKind;
  /** What replay compares: a hash of each argument, or the names of the classes of a signal. */
  readonly terms?: readonly string[];
  /** `{ args }`, if an undo needs them or they are small. */
  readonly args?: Payload;
  /** The deadline of a wait. */
  readonly until?: number;
  readonly hasUndo?: boolean;
  readonly isAtomic?: boolean;
  /** `WorkflowState.round` when it was asked. */
  readonly round?: number;
}

/** What the body did when it was started, or was given one outcome. */
export interface Turn {
  readonly at: number;
  readonly asked: readonly Request[];
  /** The names for which `changed()` was first true. */
  readonly changes?: readonly string[];
}

export interface OperationOutcome {
  /** `{ result }`. Missing for `undefined`. */
  readonly value?: Payload;
  /** The `position` of the signal that a wait has taken. */
  readonly signal?: number;
  /** Why the body gets an error. */
  readonly failure?: 'refused' | 'dead' | 'cancelled' | 'timeout';
  readonly error?: ErrorDescription;
  /** `{ thrown }`: a refusal with its classes and fields. */
  readonly thrown?: Payload;
  readonly children?: ChildCounts;
}

export interface StoredFailure {
  readonly attempt: number;
  readonly startedAt: number;
  readonly finishedAt: number;
  readonly error: ErrorDescription;
}

/** What has become of a request. One that has just been asked has no entry. */
export interface OperationRecord {
  /** How many attempts have ended. */
  readonly attempts?: number;
  /** How many of them count against `maxAttempts`. */
  readonly spent?: number;
  /** The latest. */
  readonly failures?: readonly StoredFailure[];
  /** The end of its backoff. */
  readonly retryAt?: number;
  /** It has made the workflow a dead letter. */
  readonly isGivenUp?: boolean;
  /** It has lost a race, so nothing waits for it. */
  readonly isLost?: boolean;
  /** It has taken a signal to no visible effect, so it may have lost a race that we cannot see. */
  readonly isInDoubt?: boolean;
  /** Its signal was taken back for a later wait, so it must not report that none has come. */
  readonly hasGivenWay?: boolean;
  /** Its jobs are stored. */
  readonly isStored?: boolean;
  readonly jobId?: string;
  /** Its job is the workflow that goes on in this one's place. */
  readonly isFollowUp?: boolean;
  /** Only of an undo, which no turn has asked for. */
  readonly startedAt?: number;
  readonly outcome?: OperationOutcome;
  readonly at?: number;
  /** Outcomes reach the body in this order. */
  readonly order?: number;
  /** Missing until the body has been given the outcome, and has gone on from it. */
  readonly turn?: Turn;
}

export interface WorkflowState {
  /** How often it was rewound. Operations that are repeated then have new ids. */
  readonly round?: number;
  /** The position of the last `PROMOTE_SIGNAL` that has had its effect. */
  readonly promoted?: number;
  /** Since when no process could replay it. */
  readonly unfitSince?: number;
  /** The body runs no more. The steps are in the order of their undos. */
  readonly unwinding?: { readonly steps: readonly string[]; readonly thrown?: Payload };
  /** Its cancel has been passed on to the children that were dead. */
  readonly hasCancelledDead?: boolean;
}

/** Stands for the call of the method, which is the first turn. */
export const START = '#start';
const STATE = '#state';
const NOTHING: OperationRecord = {};

export const undoOf = (step: string): string => `#undo ${step}`;

/** `'Payments.charge'` for `'Payments.charge#1'`. */
export const methodNameOf = (name: string): string => name.slice(0, name.lastIndexOf('#'));

/** An operation's idempotency key is the job's id and this. It also names a group of children. */
export const keyOf = ({ name, round }: Request): string => (round ? `${name}:${round}` : name);

/** The entries of one workflow in memory, and the changes to them that are not stored yet. */
export class History {
  /** Those whose turns are recorded, in their order. The first is `START`. */
  readonly turns: string[];
  /** In the order in which they were asked, each with the time of that. */
  readonly requests = new Map<string, { readonly request: Request; readonly at: number }>();
  readonly changes = new Set<string>();
  /** Those with an outcome that the body has yet to get, in their order. */
  readonly undelivered: Set<string>;
  /** Of the signals that waits have taken. */
  readonly takenSignals = new Set<number>();
  #state: WorkflowState = {};
  readonly #records = new Map<string, OperationRecord>();
  readonly #sizes = new Map<string, number>();
  readonly #unsaved = new Set<string>();
  #size = 0;
  #order = 0;

  constructor(entries: readonly { key: string; data: string }[] = []) {
    for (const { key, data } of entries) {
      this.#measure(key, data);
      if (key === STATE) this.#state = JSON.parse(data) as WorkflowState;
      else this.#records.set(key, JSON.parse(data) as OperationRecord);
    }
    const ordered = [...this.#records]
      .filter(([, { order }]) => order !== undefined)
      .sort(([, left], [, right]) => left.order! - right.order!);
    this.#order = ordered.at(-1)?.[1].order ?? 0;
    this.turns = ordered.filter(([, { turn }]) => turn).map(([name]) => name);
    this.undelivered = new Set(ordered.filter(([, { turn }]) => !turn).map(([name]) => name));
    for (const [, { turn, outcome }] of ordered) {
      if (turn) this.#index(turn);
      if (outcome?.signal) this.takenSignals.add(outcome.signal);
    }
  }

  get state(): WorkflowState {
    return this.#state;
  }

  /** In bytes, without the changes that are not stored yet. */
  get size(): number {
    return this.#size;
  }

  get hasUnsaved(): boolean {
    return this.#unsaved.size > 0;
  }

  get(name: string): OperationRecord {
    return this.#records.get(name) ?? NOTHING;
  }

  /** The names of the records that match. */
  where(matches: (record: OperationRecord) => boolean): string[] {
    return [...this.#records.keys()].filter((name) => matches(this.get(name)));
  }

  update(name: string, change: OperationRecord): void {
    this.#records.set(name, Object.assign(this.#records.get(name) ?? {}, change));
    this.#unsaved.add(name);
  }

  updateState(change: WorkflowState): void {
    this.#state = { ...this.#state, ...change };
    this.#unsaved.add(STATE);
  }

  /** The record that `name` has once it has ended. Nothing changes yet. */
  ended(name: string, outcome: OperationOutcome, change?: OperationRecord): OperationRecord {
    const end = { outcome, at: Date.now(), order: ++this.#order, retryAt: undefined };
    return Object.assign({}, this.get(name), change, end);
  }

  end(name: string, outcome: OperationOutcome, change?: OperationRecord): void {
    this.update(name, this.ended(name, outcome, change));
    this.undelivered.add(name);
    if (outcome.signal) this.takenSignals.add(outcome.signal);
  }

  addTurn(name: string, turn: Turn): void {
    this.update(name, { turn, order: ++this.#order });
    this.undelivered.delete(name);
    this.turns.push(name);
    this.#index(turn);
  }

  /** Frees the signal of a wait whose turn has asked for nothing. The wait is then open again. */
  takeBackSignal(name: string, record: OperationRecord = {}): void {
    this.takenSignals.delete(this.get(name).outcome!.signal!);
    this.turns.splice(this.turns.indexOf(name), 1);
    this.#records.delete(name);
    this.update(name, record);
  }

  /** After it, only `takeUnsaved` may be used. */
  delete(name: string): void {
    if (this.#records.delete(name)) this.#unsaved.add(name);
  }

  takeUnsaved(): Entry[] {
    const entries: Entry[] = [];
    for (const key of this.#unsaved) {
      const value = key === STATE ? this.#state : this.#records.get(key);
      const data = value ? JSON.stringify(value) : null;
      this.#measure(key, data ?? '');
      entries.push({ key, data });
    }
    this.#unsaved.clear();
    return entries;
  }

  #index({ asked, at, changes = [] }: Turn): void {
    for (const request of asked) this.requests.set(request.name, { request, at });
    for (const change of changes) this.changes.add(change);
  }

  #measure(key: string, data: string): void {
    const size = Buffer.byteLength(data);
    this.#size += size - (this.#sizes.get(key) ?? 0);
    this.#sizes.set(key, size);
  }
}
