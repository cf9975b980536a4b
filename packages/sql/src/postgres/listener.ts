import { inCleanContext, type Timer } from 'nestjs-async/internal';
import type { Notification, Pool } from 'pg';
import type { Statements, Unlisten } from '../database.js';
import { startDeadline } from '../deadline.js';
import { quoteIdentifier } from '../quote.js';

const PING_INTERVAL = 4_000;
const PING_TIMEOUT = 2_000;
const RECONNECT_DELAY = 500;

interface Subscription {
  readonly channel: string;
  readonly onMessage: (payload: string) => void;
  readonly onReconnect: (() => void) | undefined;
}

/** Keeps LISTEN in force on a pool of one connection, which is replaced whenever it is lost. */
export class Listener {
  readonly #subscriptions = new Set<Subscription>();
  #mustListenAgain = false;
  #timer: Timer | undefined;

  constructor(
    pool: Pool,
    private readonly sql: Statements,
    /** A pooler would leave the LISTEN on a server connection that is no longer ours. */
    private readonly keepsSession: () => Promise<boolean>,
  ) {
    pool.on('connect', (client) => client.on('notification', (message) => this.#deliver(message)));
    pool.on('remove', () => {
      this.#mustListenAgain = this.#subscriptions.size > 0;
      this.#checkIn(RECONNECT_DELAY);
    });
  }

  async add(subscription: Subscription): Promise<Unlisten> {
    const remove = (): Promise<void> => {
      // No UNLISTEN, which could wait for a silent server. Further messages reach nobody.
      this.#subscriptions.delete(subscription);
      if (this.#subscriptions.size === 0) this.#timer?.cancel();
      return Promise.resolve();
    };
    this.#subscriptions.add(subscription);
    try {
      if (await this.keepsSession()) await this.sql.query(listenTo(subscription));
    } catch (error) {
      await remove();
      throw error;
    }
    this.#checkIn(PING_INTERVAL);
    return remove;
  }

  close(): void {
    this.#subscriptions.clear();
    this.#timer?.cancel();
  }

  #deliver({ channel, payload = '' }: Notification): void {
    for (const subscription of this.#subscriptions) {
      if (subscription.channel === channel) subscription.onMessage(payload);
    }
  }

  #checkIn(delay: number): void {
    this.#timer?.cancel();
    if (this.#subscriptions.size === 0) return;
    this.#timer = inCleanContext(() => startDeadline(delay, () => void this.#check()));
  }

  /** A connection that only listens would never notice that it has gone silent. */
  async #check(): Promise<void> {
    const isReconnect = this.#mustListenAgain;
    this.#mustListenAgain = false;
    try {
      const mustListen = isReconnect && (await this.keepsSession());
      const text = mustListen ? [...this.#subscriptions].map(listenTo).join(';') : 'SELECT';
      await this.sql.query(text, [], { timeout: PING_TIMEOUT });
    } catch {
      this.#mustListenAgain = true;
      return this.#checkIn(RECONNECT_DELAY);
    }
    this.#checkIn(this.#mustListenAgain ? RECONNECT_DELAY : PING_INTERVAL);
    if (isReconnect) for (const { onReconnect } of this.#subscriptions) onReconnect?.();
  }
}

function listenTo({ channel }: Subscription): string {
  return `LISTEN ${quoteIdentifier(channel)}`;
}
