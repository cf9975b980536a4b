import { EventEmitter } from 'node:events';
import { PollLoop } from 'nestjs-async/internal';
import type { Client } from './clients.js';
import { Connection, Reconnecting } from './connection.js';

const CHECK_INTERVAL = 5000;
/** Other workers take this one for dead if it stays away for a few seconds. */
const RECONNECT_DELAY = 200;

/** A connection for messages. It is checked now and then, and replaced at once. */
export class Subscriber {
  readonly #listeners = new EventEmitter();
  readonly #connections: Reconnecting<{ connection: Connection; isNew: boolean }>;
  readonly #loop: PollLoop;
  #isDenied = false;

  constructor(
    createClient: () => Client,
    private readonly onTrouble: (error: unknown) => void,
    private readonly onWarning: (message: string) => void,
  ) {
    this.#loop = new PollLoop(CHECK_INTERVAL, () => this.#subscribe(), onTrouble);
    this.#loop.unref();
    this.#connections = new Reconnecting(() => {
      const connection = new Connection(createClient(), () => this.#loop.pollIn(RECONNECT_DELAY));
      connection.client.on('message', (channel: string, message: string) => {
        this.#listeners.emit(channel, message);
      });
      return { connection, isNew: true };
    });
  }

  /** Whether Redis's access rules keep this user from subscribing. */
  get isDenied(): boolean {
    return this.#isDenied;
  }

  /** It never rejects. `listener` is called with no message when some may have been lost. */
  async listen(channel: string, listener: (message?: string) => void): Promise<void> {
    this.#listeners.on(channel, listener);
    await this.#loop.start().catch(this.onTrouble);
  }

  forget(channel: string, listener: (message?: string) => void): void {
    this.#listeners.off(channel, listener);
  }

  unref(): void {
    this.#connections.unref();
  }

  close(): void {
    void this.#loop.stop();
    this.#listeners.removeAllListeners();
    this.#connections.close();
  }

  /** Subscribing again changes nothing, and is answered on the same connection. */
  async #subscribe(): Promise<void> {
    const channels = this.#listeners.eventNames() as string[];
    if (channels.length === 0) return;
    try {
      await this.#connections.use(async (opened) => {
        await opened.connection.client.subscribe(...channels);
        if (opened.isNew) for (const channel of channels) this.#listeners.emit(channel);
        opened.isNew = false;
      });
      this.#isDenied = false;
    } catch (error) {
      if (!isDenied(error)) throw error;
      this.onWarning(CANNOT_SUBSCRIBE);
      this.#isDenied = true;
    }
  }
}

const CANNOT_SUBSCRIBE =
  'Redis does not let this user subscribe. So new jobs are found by polling, twice a second, and ' +
  "a worker that is silent for its `lease` is taken for dead. Allow SUBSCRIBE on the prefix's channels.";

/** Whether the server's access rules, or its configuration, rule the command out. */
export function isDenied(error: unknown): boolean {
  return /^NOPERM |^ERR unknown (sub)?command/i.test((error as Error).message);
}
