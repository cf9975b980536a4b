import { batchesOf, inCleanContext } from 'nestjs-async/internal';
import { Fetcher } from './fetcher.js';
import { Limits } from './limits.js';
import { BATCH } from './lua/prelude.js';
import { fromLua, type LuaList, type ScriptName } from './lua/scripts.js';
import type { Client } from './redis/clients.js';
import { Session, type BullModule } from './redis/session.js';
import { applyTickets, type Ticket } from './tickets.js';

export interface StoreSettings {
  readonly bull: BullModule;
  readonly createClient: () => Client;
  readonly prefix: string;
  readonly onTrouble: (error: unknown) => void;
}

interface Answer<Value> {
  readonly value: Value;
  readonly tickets: LuaList<Ticket>;
}

/** Runs our scripts, and keeps BullMQ in step with the records that they change. */
export class Store {
  readonly limits = new Limits();
  /** What our own keys start with. No BullMQ queue has an empty name. */
  readonly base: string;
  readonly fetcher: Fetcher;
  #session: Session | undefined;
  #isClosed = false;

  constructor(readonly settings: StoreSettings) {
    this.base = `${settings.prefix}::`;
    this.fetcher = new Fetcher((work) => this.use(work), this.#report);
  }

  /** Gives `work` a deadline, and a new connection if the last one was dropped. */
  async use<Value>(work: (session: Session) => Promise<Value>): Promise<Value> {
    if (this.#isClosed) throw new Error('The BullMQ engine is closed.');
    if (!this.#session?.connection.isOpen) {
      const { bull, createClient, prefix } = this.settings;
      this.#session = inCleanContext(() => new Session(bull, createClient(), prefix));
    }
    const session = this.#session;
    return session.connection.run(() => work(session));
  }

  /**
   * Once the script has run, its change stands. So a failure to update BullMQ is not the caller's:
   * the jobs are marked as unsynced, and a worker's poll finishes the work.
   */
  async run<Value>(name: ScriptName, input: unknown): Promise<Value> {
    const { value, tickets } = await this.#evaluate<Value>(name, input);
    await this.#sync(fromLua(tickets)).catch(this.#report);
    return value;
  }

  /** Runs a script that gives one result for each item, in as many batches as it takes. */
  async runForEach<Result>(name: ScriptName, items: readonly unknown[]): Promise<Result[]> {
    const results: Result[] = [];
    for (const batch of scriptBatchesOf(items))
      results.push(...(await this.run<Result[]>(name, batch)));
    return results;
  }

  close(): void {
    this.#isClosed = true;
    this.#session?.connection.drop('the BullMQ engine is closed');
  }

  readonly #report = (error: unknown): void => {
    if (!this.#isClosed) this.settings.onTrouble(error);
  };

  async #evaluate<Value>(name: ScriptName, input: unknown): Promise<Answer<Value>> {
    const args = [this.base, JSON.stringify(input), this.limits.json];
    try {
      return JSON.parse(
        await this.use((session) => session.script(name, ...args)),
      ) as Answer<Value>;
    } catch (error) {
      // ioredis attaches the command, whose arguments may hold secrets.
      delete (error as { command?: unknown }).command;
      throw error;
    }
  }

  async #sync(tickets: readonly Ticket[]): Promise<void> {
    for (const { action, queue, id } of tickets) {
      if (action === 'complete') this.fetcher.complete(queue, id);
    }
    if (tickets.every(({ action }) => action === 'complete')) return;
    await this.use((session) => applyTickets(session, tickets));
    const applied = tickets
      .filter(({ action }) => action === 'issue' || action === 'remove')
      .map((ticket) => {
        const { id, queue } = ticket;
        return { id, queue, version: ticket.action === 'issue' ? ticket.version : undefined };
      });
    if (applied.length > 0) await this.run('confirm', applied);
  }
}

/** Redis serves nobody else while a script runs, so a script gets fewer items than a statement. */
export function scriptBatchesOf<Item>(
  items: readonly Item[],
  sizeOf?: (item: Item) => number,
): Generator<Item[]> {
  return batchesOf(items, sizeOf, { maxItems: BATCH });
}
