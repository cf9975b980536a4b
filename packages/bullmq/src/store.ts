import { AsyncConfigurationError } from 'nestjs-async';
import { batchesOf, coalesce } from 'nestjs-async/internal';
import { BATCH, FORMAT } from './lua/prelude.js';
import { LUA, type ScriptName } from './lua/scripts.js';
import type { Client } from './redis/clients.js';
import { Connection, Reconnecting } from './redis/connection.js';
import { Subscriber } from './redis/subscriber.js';

export interface StoreSettings {
  readonly createClient: () => Client;
  readonly prefix: string;
  readonly onTrouble: (error: unknown) => void;
  readonly onWarning: (message: string) => void;
}

interface Answer<Value> {
  readonly value: Value;
  /** BullMQ has to follow. */
  readonly hasChanges?: boolean;
  readonly hasDroppedHistory?: boolean;
  /** The script has done nothing, because Redis is empty or has an earlier format. */
  readonly needsMigration?: boolean;
}

const HISTORY_DROPPED =
  'Redis is running out of memory, so the oldest completed and cancelled jobs are deleted before ' +
  '`keepFinished` has passed. Lower `keepFinished`, or raise `maxmemory`.';

type ScriptClient = Client & { nestjsAsync(...args: string[]): Promise<string> };

/** The one failure that comes from the data itself. */
export class UnstorableError extends Error {
  override readonly name = 'UnstorableError';
}

/** Runs our scripts. */
export class Store {
  /** What our own keys and channels start with. No BullMQ queue has an empty name. */
  readonly base: string;
  readonly subscriber: Subscriber;
  /**
   * For the worker's own channel alone. Redis drops a subscriber that lets many messages pile up,
   * and a worker that blocks its event loop must stay connected.
   */
  readonly presence: Subscriber;
  /** Called when a script has changed a job that BullMQ shows. */
  onChanges = (): void => {};
  /** Called when Redis may have lost what this process has declared. */
  onReset = (): Promise<void> => Promise.resolve();
  readonly #main = new Reconnecting(() => this.#connect());
  readonly #heartbeats = new Reconnecting(() => this.#connect());
  readonly #migrations = coalesce(() => this.#migrate());
  readonly #warnings = new Set<string>();
  #isClosed = false;

  constructor(readonly settings: StoreSettings) {
    this.base = `${settings.prefix}::`;
    this.subscriber = new Subscriber(settings.createClient, this.report, this.warn);
    this.presence = new Subscriber(settings.createClient, this.report, this.warn);
  }

  /** For a plain command. Heartbeats have a connection of their own, and so wait behind nothing. */
  use<Value>(work: (client: Client) => Promise<Value>, isForHeartbeat = false): Promise<Value> {
    const connections = isForHeartbeat ? this.#heartbeats : this.#main;
    return connections.use(({ connection }) => work(connection.client));
  }

  async run<Value>(name: ScriptName, input: unknown = {}): Promise<Value> {
    for (;;) {
      const answer = await this.#evaluate<Value>(name, input);
      if (!answer.needsMigration) return answer.value;
      await this.migrate();
      await this.onReset();
    }
  }

  /** Runs a script that gives one result for each item, in as many batches as it takes. */
  async runForEach<Item, Result>(
    name: ScriptName,
    items: readonly Item[],
    sizeOf?: (item: Item) => number,
  ): Promise<Result[]> {
    const results: Result[] = [];
    for (const batch of scriptBatchesOf(items, sizeOf)) {
      results.push(...((await this.run<Result[] | undefined>(name, batch)) ?? []));
    }
    return results;
  }

  /** Brings what Redis has under the prefix to today's format. */
  migrate(): Promise<void> {
    return this.#migrations.add();
  }

  unref(): void {
    this.subscriber.unref();
    this.presence.unref();
    this.#main.unref();
    this.#heartbeats.unref();
  }

  close(): void {
    this.#isClosed = true;
    this.subscriber.close();
    this.presence.close();
    this.#main.close();
    this.#heartbeats.close();
  }

  /** For a failure of background work. */
  readonly report = (error: unknown): void => {
    if (!this.#isClosed) this.settings.onTrouble(error);
  };

  /** Says each thing once. */
  readonly warn = (message: string): void => {
    if (!this.#warnings.has(message)) this.settings.onWarning(message);
    this.#warnings.add(message);
  };

  #connect(): { connection: Connection } {
    const client = this.settings.createClient();
    client.defineCommand('nestjsAsync', { numberOfKeys: 2, lua: LUA });
    return { connection: new Connection(client) };
  }

  async #evaluate<Value>(name: ScriptName, input: unknown): Promise<Answer<Value>> {
    // Neither key exists. While a cluster moves our slot, it refuses a command with two such keys.
    // With only one, it would run the script on a node that has just a part of the data.
    const args = [this.base, `${this.base}probe`, name, toJson(input)];
    const send = (client: Client): Promise<string> => (client as ScriptClient).nestjsAsync(...args);
    const answer = JSON.parse(await this.use(send, name === 'heartbeat')) as Answer<Value>;
    if (answer.hasChanges) this.onChanges();
    if (answer.hasDroppedHistory) this.warn(HISTORY_DROPPED);
    return answer;
  }

  async #migrate(): Promise<void> {
    for (;;) {
      type Step = { isDone?: boolean; otherFormat?: string };
      const { isDone, otherFormat } = (await this.#evaluate<Step>('migrate', {})).value;
      if (isDone) return;
      if (otherFormat === undefined) continue;
      throw new AsyncConfigurationError(
        `The jobs under the prefix '${this.settings.prefix}' have the stored format ${otherFormat}, ` +
          `and this release of nestjs-async reads ${FORMAT}. Upgrade it.`,
      );
    }
  }
}

/** Lone surrogates are replaced, because they make cjson refuse the whole text. */
function toJson(input: unknown): string {
  const wellFormed = (_key: string, value: unknown): unknown =>
    typeof value === 'string' ? value.toWellFormed() : value;
  try {
    const json = JSON.stringify(input);
    return json.includes('\\ud') ? JSON.stringify(input, wellFormed) : json;
  } catch (cause) {
    throw new UnstorableError('The data cannot be written as JSON.', { cause });
  }
}

/** Redis serves nobody else while a script runs, so a script gets fewer items than a statement. */
export function scriptBatchesOf<Item>(
  items: readonly Item[],
  sizeOf?: (item: Item) => number,
): Generator<Item[]> {
  return batchesOf(items, sizeOf, { maxItems: BATCH });
}
