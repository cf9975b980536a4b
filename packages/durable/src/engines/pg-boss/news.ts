import { randomUUID } from 'node:crypto';
import { coalesce } from 'nestjs-async/internal';
import type { Store } from './store.js';

/**
 * Tells the other processes that there is something to do. News can be lost, and then their next
 * poll finds out. It is sent apart from the change that it tells of, because transactions that
 * NOTIFY commit one at a time.
 */
export class News {
  readonly #sender = randomUUID().slice(0, 8);
  readonly #channel: string;
  readonly #unsent = new Set<string>();
  readonly #sends = coalesce(() => this.#send());

  constructor(
    private readonly store: Store,
    private readonly onTrouble: (error: unknown) => void,
  ) {
    this.#channel = `${store.schemaName}_jobs`;
  }

  send(topic: string): void {
    if (this.#unsent.has(topic)) return;
    this.#unsent.add(topic);
    this.#sends.add().catch((error: unknown) => {
      this.#unsent.clear();
      this.onTrouble(error);
    });
  }

  listen(onTopic: (topic: string) => void, onReconnect: () => void): Promise<() => Promise<void>> {
    const onMessage = (message: string): void => {
      const [sender, topic = ''] = message.split(' ');
      if (sender !== this.#sender) onTopic(topic);
    };
    return this.store.database.listen(this.#channel, onMessage, onReconnect);
  }

  idle(): Promise<void> {
    return this.#sends.idle();
  }

  async #send(): Promise<void> {
    const messages = Array.from(this.#unsent, (topic) => `${this.#sender} ${topic}`);
    this.#unsent.clear();
    if (messages.length === 0) return;
    await this.store.database.query(
      'SELECT pg_notify($1, message)::text FROM unnest($2::text[]) message',
      [this.#channel, messages],
      { settings: { synchronous_commit: 'off' } },
    );
  }
}
