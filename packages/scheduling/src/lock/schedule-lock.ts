import { randomUUID } from 'node:crypto';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { Lease, LeaseLostError, sleep, type FoldedLog, type Renewal } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';
import { SECOND } from 'nestjs-async/internal/cron';
import type { LockOutcome } from '../schedule-events.js';
import { LockStoreError } from '../scheduling-errors.js';
import type { LockClient } from './lock-client.js';
import type { LockChange, LockConnection, LockState } from './lock-store.js';
import { nextToken, type TickRule, type Verdict } from './tick-rules.js';

export interface HeldLock {
  readonly token: number;
  /** `undefined` for a schedule that may overlap: it has a token, and holds nothing. */
  readonly lease: Lease | undefined;
  /** It never rejects. */
  release(): Promise<void>;
}

export interface LockResult extends Verdict {
  readonly mayRun: boolean;
  readonly held?: HeldLock;
}

export interface StoreRetries {
  /** Whether the tick could still run at that instant. */
  isWantedAt(instant: number): boolean;
  /** Called for the first failure, if the store will be tried again. */
  onRetry(error: LockStoreError): void;
}

/** A change that has been decided on. It is sent until the store has answered it. */
interface Proposal {
  readonly verdict: Verdict;
  readonly change: LockChange;
  readonly decidedAt: number;
  isGivenUp?: boolean;
}

/** After a lost race, the state is read again, and nearly always says that the tick is taken. */
const RACE_LIMIT = 5;

const retryDelay = (failures: number): number => Math.min(failures, 5) * SECOND;

/** One schedule's lock, and what this node last learnt about it. */
export class ScheduleLock {
  isPaused = false;
  /** Set while the latest request has failed. */
  failure: { at: Date; error: LockStoreError } | undefined;

  constructor(
    private readonly name: string,
    private readonly isExclusive: boolean,
    private readonly client: LockClient,
    private readonly runtime: AsyncRuntime,
    private readonly log: FoldedLog,
  ) {}

  get canPause(): boolean {
    return this.client.canPause;
  }

  /** It never rejects: `failure` tells what went wrong. */
  async refresh(): Promise<void> {
    await this.#read().catch(() => {});
  }

  async setPaused(paused: boolean): Promise<void> {
    const outcome = `was not ${paused ? 'paused' : 'resumed'}`;
    await this.#ask(async (store) => {
      if (!store.setPaused) throw new Error('it has no setPaused()');
      await store.setPaused(this.name, paused);
    }).catch((error: unknown) => Promise.reject(new LockStoreError(this.name, error, outcome)));
    this.isPaused = paused;
  }

  /** @throws LockStoreError if the store fails and is not tried again */
  async acquire(rule: TickRule, retries?: StoreRetries): Promise<LockResult> {
    let proposal: Proposal | undefined;
    for (let races = 0, failures = 0; races < RACE_LIMIT;) {
      try {
        if (!proposal) {
          const state = await this.#read();
          // Up to here the tick can be left to another node. Once claimed, it is run and drained.
          if (this.runtime.lifecycle.isShuttingDown) return { mayRun: false };
          const verdict = rule(state);
          if (verdict.record === undefined) return this.#refused(verdict);
          proposal = this.#propose(verdict, verdict.record, state);
        }
        const result = await this.#send(proposal);
        if (result) return result;
        proposal = undefined;
        races++;
      } catch (error) {
        this.#publish('error');
        // The store may have recorded the tick, and then no other node will run it. So the change
        // is sent again at once, and for as long as it would keep the others out.
        const delay = proposal && failures === 0 ? 0 : retryDelay(failures + 1);
        const mayHold =
          proposal && performance.now() - proposal.decidedAt < this.client.leaseMillis;
        const isWanted = (wait: number): boolean =>
          mayHold || (retries?.isWantedAt(Date.now() + wait) ?? false);
        if (!isWanted(delay)) throw this.#giveUp(proposal, error);
        if (failures++ === 0) retries?.onRetry(new LockStoreError(this.name, error, 'is delayed'));
        const isAwake = delay === 0 || (await this.#wait(delay));
        if (!isAwake || !isWanted(0)) throw this.#giveUp(proposal, error);
      }
    }
    return this.#refused({});
  }

  #propose(verdict: Verdict, tick: number, state: LockState): Proposal {
    const change = {
      expectedToken: state.token,
      token: nextToken(state, tick),
      tick,
      lease: this.isExclusive && !verdict.isRecordOnly ? this.client.leaseMillis : 0,
      holder: randomUUID(),
      trigger: verdict.trigger,
    };
    return { verdict, change, decidedAt: performance.now() };
  }

  /** @returns `undefined` if another node was quicker */
  async #send(proposal: Proposal): Promise<LockResult | undefined> {
    const { verdict, change, decidedAt } = proposal;
    const askedAt = performance.now();
    const isOurs = await this.#ask(async (store) => {
      const isGranted = await store.acquire(this.name, change);
      // A client that was offline sends its queued commands when it is back, however late.
      if (isGranted && proposal.isGivenUp) void this.#extend(change.token, 0);
      return isGranted;
    });
    if (!isOurs) return undefined;
    const nextIn = verdict.nextIn && Math.ceil(verdict.nextIn - (performance.now() - decidedAt));
    if (verdict.isRecordOnly) return { nextIn, mayRun: false };
    this.#publish('acquired');
    return { ...verdict, nextIn, mayRun: true, held: this.#hold(change, askedAt) };
  }

  #giveUp(proposal: Proposal | undefined, cause: unknown): LockStoreError {
    if (proposal) proposal.isGivenUp = true;
    return new LockStoreError(this.name, cause);
  }

  #refused(verdict: Verdict): LockResult {
    if (!this.isPaused) this.#publish('taken');
    return { ...verdict, mayRun: false };
  }

  #hold({ token, lease: duration }: LockChange, askedAt: number): HeldLock {
    if (duration === 0) return { token, lease: undefined, release: () => Promise.resolve() };
    const { name, client } = this;
    const renew = (): Promise<Renewal> => this.#extend(token, duration);
    const lease = new Lease({ name, duration, askedAt, renew, onSilence: 'lose' });
    lease.signal.addEventListener('abort', () => this.#publish('lost'));
    client.leases.add(lease);
    const release = async (): Promise<void> => {
      lease.release();
      client.leases.delete(lease);
      if (lease.isLost) return;
      const answer = await this.#extend(token, 0);
      if (answer === 'unknown') void this.#retryRelease(token);
      if (answer !== 'lost') return;
      this.#publish('lost');
      const task = { name, executor: undefined, args: [], fencingToken: token };
      this.runtime.errors.report(new LeaseLostError(name), task);
    };
    return { token, lease, release };
  }

  /** A lock that is not released keeps every node out until its lease lapses. */
  async #retryRelease(token: number): Promise<void> {
    const lapsesAt = performance.now() + this.client.leaseMillis;
    while (performance.now() < lapsesAt && (await this.#wait(SECOND))) {
      if ((await this.#extend(token, 0)) !== 'unknown') return;
    }
  }

  async #extend(token: number, millis: number): Promise<Renewal> {
    try {
      return (await this.#ask((store) => store.extend(this.name, token, millis))) ? 'held' : 'lost';
    } catch (error) {
      const action = millis > 0 ? 'renewed' : 'released';
      this.log.warn(action, `The lock of ${this.name} could not be ${action}: ${messageOf(error)}`);
      this.#publish('error');
      return 'unknown';
    }
  }

  async #read(): Promise<LockState> {
    const before = this.isPaused;
    const state = await this.#ask((store) => store.read(this.name));
    // If this node has paused or resumed it meanwhile, the answer may be older than that.
    if (this.isPaused === before) this.isPaused = state.paused ?? false;
    return state;
  }

  async #ask<Answer>(send: (store: LockConnection) => Promise<Answer>): Promise<Answer> {
    try {
      const answer = await this.client.ask(send);
      this.failure = undefined;
      return answer;
    } catch (cause) {
      this.failure = { at: new Date(), error: new LockStoreError(this.name, cause, 'cannot run') };
      throw cause;
    }
  }

  /** @returns `false` if shutdown has begun */
  async #wait(millis: number): Promise<boolean> {
    await sleep(millis, this.client.stopped).catch(() => {});
    return !this.client.stopped.aborted;
  }

  #publish(outcome: LockOutcome): void {
    const { events } = this.runtime;
    if (events.isObserved) events.publish({ type: 'schedule.lock', job: this.name, outcome });
  }
}
