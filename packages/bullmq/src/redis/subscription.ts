import { inCleanContext } from 'nestjs-async/internal';
import type { Client } from './clients.js';
import { Connection } from './connection.js';

const PING_INTERVAL = 5000;

/** A connection that listens to one channel. */
export class Subscription {
  #connection: Connection | undefined;
  #checkedAt = 0;

  constructor(
    private readonly createClient: () => Client,
    private readonly channel: string,
    private readonly onMessage: (message: string) => void,
  ) {}

  /** Call it often. It subscribes if need be, and now and then checks for silence. */
  async keepUp(): Promise<void> {
    if (this.#connection?.isOpen && performance.now() - this.#checkedAt < PING_INTERVAL) return;
    this.#checkedAt = performance.now();
    if (!this.#connection?.isOpen) {
      this.#connection = inCleanContext(() => new Connection(this.createClient()));
      this.#connection.client.on('message', (_: string, text: string) => this.onMessage(text));
    }
    // Subscribing again changes nothing, and is answered on the same connection.
    const { client } = this.#connection;
    await this.#connection.run(() => client.subscribe(this.channel));
  }

  close(): void {
    this.#connection?.drop('the BullMQ engine is closed');
  }
}
