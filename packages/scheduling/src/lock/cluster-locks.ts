import { Logger } from '@nestjs/common';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { endsWithin, messageOf } from 'nestjs-async/internal';
import type { LockOutcome } from '../schedule-events.js';
import { LeaseLostError, LockStoreError } from '../scheduling-errors.js';
import { nextToken, type ClaimRule } from './claim-rules.js';
import { Lease } from './lease.js';
import type { LockConnection, LockStore } from './lock-store.js';

export interface Claim {
  readonly isGranted: boolean;
  /** No node has claimed the tick: an earlier run holds the lease. */
  readonly isMissed?: boolean;
  readonly lease?: Lease;
  /** The instant that the run stands for, if the rule has chosen it. */
  readonly tick?: number;
  /** Milliseconds until it is worth asking again. */
  readonly nextIn?: number;
}

const DEFAULT_LEASE = 20_000;
/** A Redis client that is offline queues its commands, and a cut connection may never fail. */
const ANSWER_MILLIS = 5_000;
/** After a lost race, the state is read again, and nearly always says that the tick is taken. */
const RACE_LIMIT = 5;

const logger = new Logger('Scheduler');

/** One application's dealings with its lock store. */
export class ClusterLocks {
  readonly #leases = new Set<Lease>();
  #connection: Promise<LockConnection> | undefined;

  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly store: LockStore,
    private readonly leaseMillis = DEFAULT_LEASE,
  ) {}

  open(): Promise<LockConnection> {
    return (this.#connection ??= this.store.open().catch((error: unknown) => {
      this.#connection = undefined;
      throw error;
    }));
  }

  /** A run that shutdown has abandoned may still be at work, so its lock is not released. */
  async close(): Promise<void> {
    for (const lease of this.#leases) lease.letLapse();
    await (await this.#connection)?.close?.();
  }

  /** @throws LockStoreError */
  async claim(job: string, rule: ClaimRule, options: { isExclusive: boolean }): Promise<Claim> {
    try {
      return await this.#claim(job, rule, options.isExclusive ? this.leaseMillis : 0);
    } catch (error) {
      this.#publish(job, 'error');
      throw new LockStoreError(job, error);
    }
  }

  async #claim(job: string, rule: ClaimRule, duration: number): Promise<Claim> {
    const connection = await this.open();
    for (let race = 1; race <= RACE_LIMIT; race++) {
      const state = await inTime(connection.read(job));
      // Up to here the tick can be left to another node. Once claimed, it is run and drained.
      if (this.runtime.lifecycle.isShuttingDown) return { isGranted: false };
      const readAt = performance.now();
      const { record, isMissed, isBookkeeping, scheduledFor, nextIn } = rule(state);
      if (record === undefined) {
        this.#publish(job, 'taken');
        return { isGranted: false, isMissed, nextIn };
      }
      const token = nextToken(state, record);
      const lease = isBookkeeping ? 0 : duration;
      const acquiring = connection.acquire(job, {
        expectedToken: state.token,
        token,
        tick: record,
        lease,
      });
      const releaseIfLate = (error: unknown): never => {
        acquiring.then((isOurs) => isOurs && this.#extend(connection, job, token, 0), ignore);
        throw error;
      };
      if (!(await inTime(acquiring).catch(releaseIfLate))) continue;
      if (isBookkeeping) return { isGranted: false };
      this.#publish(job, 'acquired');
      return {
        isGranted: true,
        lease: this.#hold(connection, job, token, lease, readAt),
        tick: scheduledFor,
        nextIn: nextIn && Math.ceil(nextIn - (performance.now() - readAt)),
      };
    }
    this.#publish(job, 'taken');
    return { isGranted: false };
  }

  #hold(store: LockConnection, job: string, token: number, millis: number, askedAt: number): Lease {
    const lease: Lease = new Lease(token, millis, askedAt, {
      extend: (by) => this.#extend(store, job, token, by),
      onLost: () => {
        this.#publish(job, 'lost');
        return new LeaseLostError(job);
      },
      onEnd: (lateLoss) => {
        this.#leases.delete(lease);
        const task = { name: job, executor: undefined, args: [], fencingToken: token };
        if (lateLoss) this.runtime.errors.report(lateLoss, task);
      },
    });
    this.#leases.add(lease);
    return lease;
  }

  async #extend(
    connection: LockConnection,
    job: string,
    token: number,
    millis: number,
  ): Promise<boolean | undefined> {
    try {
      return await inTime(connection.extend(job, token, millis));
    } catch (error) {
      const action = millis > 0 ? 'renewed' : 'released';
      logger.warn(`The lock of ${job} could not be ${action}: ${messageOf(error)}`);
      this.#publish(job, 'error');
      return undefined;
    }
  }

  #publish(job: string, outcome: LockOutcome): void {
    const { events } = this.runtime;
    if (events.isObserved) events.publish({ type: 'schedule.lock', job, outcome });
  }
}

const ignore = (): void => {};

async function inTime<Answer>(request: Promise<Answer>): Promise<Answer> {
  // Timers run before sockets are read. After a stall, the answer may be there and unread.
  if ((await endsWithin(ANSWER_MILLIS, request)) || (await endsWithin(50, request))) return request;
  throw new Error(`it did not answer within ${ANSWER_MILLIS} ms`);
}
