import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { coalesce } from 'nestjs-async/internal';
import type { Database, Notification } from 'nestjs-async/internal/sql';

/**
 * - `kind <id>`: jobs of that kind may be ready.
 * - `soon`: a delayed job or a schedule is due before the next poll.
 * - `poll`: controls or limits have changed.
 * - `claims <worker>`: one of that worker's jobs was cancelled, or its inbox has changed.
 * - `job <id>`: a job that someone follows has changed.
 */
export type Topic = 'kind' | 'soon' | 'poll' | 'claims' | 'job';

/** Gives true if this process sees to the matter itself, so that the others need not hurry. */
type Handler = (subject: string) => boolean | void;

/** A busy worker would otherwise wake all the others for each job of a chain. */
const UNHURRIED_MILLIS = 20;

/**
 * Tells this process and the others that there is something to do. News can be lost, and then the
 * next poll finds out. It is sent after the commit of the change that it tells of, because
 * transactions that NOTIFY commit one at a time, the application's too.
 */
export class News {
  readonly #sender = randomUUID().slice(0, 8);
  readonly #channel: string;
  readonly #handlers = new Map<string, Handler>();
  readonly #unsent = new Set<string>();
  readonly #sends = coalesce(() => this.#send());
  readonly #unhurriedSends = coalesce(async () => {
    await sleep(UNHURRIED_MILLIS);
    await this.#sends.add();
  });
  #listening: Promise<() => Promise<void>> | undefined;
  #isClosed = false;

  constructor(
    private readonly database: Database,
    schemaName: string,
    private readonly onTrouble: (error: unknown) => void,
  ) {
    this.#channel = `${schemaName}_jobs`;
  }

  /** After a reconnection, `poll` and `job` are heard with an empty subject. */
  async listen(handlers: Partial<Record<Topic, Handler>>): Promise<void> {
    for (const [topic, handler] of Object.entries(handlers)) this.#handlers.set(topic, handler);
    this.#listening ??= this.database.listen(
      this.#channel,
      (message) => {
        if (!message.startsWith(this.#sender)) this.#hear(message.slice(this.#sender.length + 1));
      },
      () => this.hear(['poll', 'job']),
    );
    await this.#listening.catch((error: unknown) => {
      this.#listening = undefined;
      throw error;
    });
  }

  tell(items: readonly string[]): void {
    let isUrgent = false;
    for (const item of items) {
      if (!this.#hear(item)) isUrgent = true;
      else if (item === 'soon') continue;
      this.#unsent.add(item);
    }
    if (this.#unsent.size === 0) return;
    (isUrgent ? this.#sends : this.#unhurriedSends).add().catch((error: unknown) => {
      if (!this.#isClosed) this.onTrouble(error);
    });
  }

  /** For news that goes out with a statement. Call `hear` once that has committed. */
  notification(items: Iterable<string>): Notification {
    const payloads = Array.from(items, (item) => `${this.#sender} ${item}`);
    return { channel: this.#channel, payloads };
  }

  hear(items: Iterable<string>): void {
    for (const item of items) this.#hear(item);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#handlers.clear();
    await this.#listening?.then((unlisten) => unlisten());
    await this.#sends.add();
  }

  #hear(item: string): boolean | void {
    const [topic = ''] = item.split(' ', 1);
    return this.#handlers.get(topic)?.(item.slice(topic.length + 1));
  }

  async #send(): Promise<void> {
    const notification = this.notification(this.#unsent);
    this.#unsent.clear();
    if (notification.payloads.length === 0) return;
    await this.database.query(
      'SELECT pg_notify($1, payload)::text FROM unnest($2::text[]) payload',
      [notification.channel, notification.payloads],
    );
  }
}
