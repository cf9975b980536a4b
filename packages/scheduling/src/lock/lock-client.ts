import { setMaxListeners } from 'node:events';
import { endsWithin, type Lease } from 'nestjs-async/internal';
import type { LockConnection, LockStore } from './lock-store.js';

/** A Redis client that is offline queues its commands, and a cut connection may never fail. */
const ANSWER_MILLIS = 5_000;

/** One application's connection to its lock store. It gives every request a deadline. */
export class LockClient {
  /** The leases of the runs that are under way. */
  readonly leases = new Set<Lease>();
  readonly #stop = new AbortController();
  #opening: Promise<LockConnection> | undefined;
  #connection: LockConnection | undefined;
  #requests = 0;
  #requestsAtReconnect = 0;
  #lastAnswer = { request: 0, at: -Infinity };

  constructor(
    private readonly store: LockStore,
    readonly leaseMillis = 20_000,
  ) {
    // Every schedule may be waiting to try the store again.
    setMaxListeners(0, this.#stop.signal);
  }

  /** Aborts when shutdown begins. */
  get stopped(): AbortSignal {
    return this.#stop.signal;
  }

  /** A store that is not open yet is taken to have the feature. */
  get canPause(): boolean {
    return !this.#connection || this.#connection.setPaused !== undefined;
  }

  async open(): Promise<LockConnection> {
    try {
      return (this.#connection = await (this.#opening ??= this.store.open()));
    } catch (error) {
      this.#opening = undefined;
      throw error;
    }
  }

  stop(): void {
    this.#stop.abort();
  }

  /** A run that shutdown has abandoned may still be at work, so its lock is left to lapse. */
  async close(): Promise<void> {
    for (const lease of this.leases) lease.release();
    this.#requestsAtReconnect = Infinity;
    const connection = await this.#opening?.catch(() => undefined);
    await connection?.close?.();
  }

  async ask<Answer>(send: (connection: LockConnection) => Promise<Answer>): Promise<Answer> {
    const request = ++this.#requests;
    const answer = (this.#connection ? send(this.#connection) : this.open().then(send)).then(
      (value) => {
        this.#lastAnswer = { request, at: performance.now() };
        return value;
      },
    );
    do {
      // Timers run before sockets are read. After a stall, the answer may be there and unread.
      if ((await endsWithin(ANSWER_MILLIS, answer)) || (await endsWithin(50, answer)))
        return answer;
    } while (this.#isQueued(request));

    if (request > this.#requestsAtReconnect) {
      this.#requestsAtReconnect = this.#requests;
      this.#connection?.reconnect?.();
    }
    throw new Error(`it did not answer within ${ANSWER_MILLIS} ms`);
  }

  /** While the store is still answering earlier requests, this one is only waiting for its turn. */
  #isQueued(request: number): boolean {
    const last = this.#lastAnswer;
    return last.request < request && performance.now() - last.at < ANSWER_MILLIS / 2;
  }
}
