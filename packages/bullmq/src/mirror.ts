import { setTimeout as sleep } from 'node:timers/promises';
import { coalesce } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';
import { BullQueue, type BullModule, type Change } from './bull-queue.js';
import { fromLua, type LuaList } from './lua/scripts.js';
import { Connection, Reconnecting } from './redis/connection.js';
import type { Store } from './store.js';

/** For how many milliseconds changes gather. A job that changes twice meanwhile is moved once. */
const GATHERING_TIME = 100;

/** BullMQ takes a command for each job, and claims should not wait long behind them. */
const BATCH_SIZE = 200;

interface Batch {
  /** Missing if there is nothing to do, or another process is doing it. */
  readonly id?: string;
  readonly changes: LuaList<Change>;
  readonly paused: Record<string, boolean>;
  /** The caller's last batch had gone to another process, so their commands may have crossed. */
  readonly wasLate?: boolean;
}

/** A connection with BullMQ's objects on it. They end when it does. */
interface Session {
  readonly connection: Connection;
  queue(name: string): BullQueue;
}

/**
 * Keeps a BullMQ job in step with each of our records. The script that changes a record also notes
 * that BullMQ must follow, and any process does that afterwards. So neither a crash in between nor
 * a change in Bull Board can touch a job.
 */
export class Mirror {
  readonly #sessions = new Reconnecting(() => this.#connect());
  readonly #passes = coalesce(() => this.#applyAll());
  #isDue = false;
  #isStopped = false;

  constructor(
    private readonly store: Store,
    private readonly bull: BullModule,
  ) {}

  /** Applies the changes shortly. */
  schedule(): void {
    if (this.#isDue || this.#isStopped) return;
    this.#isDue = true;
    void sleep(GATHERING_TIME, undefined, { ref: false }).then(() => this.flush());
  }

  /** It never rejects. What is left after a failure is found by a worker's poll. */
  async flush(): Promise<void> {
    if (this.#isDue && !this.#isStopped) await this.#passes.add().catch(this.store.report);
    else await this.#passes.idle();
  }

  /** Ends with the batch in hand, so that the next process need not wait for its deadline. */
  stop(): Promise<void> {
    this.#isStopped = true;
    return this.#passes.idle();
  }

  close(): void {
    this.#isStopped = true;
    this.#sessions.close();
  }

  hasJobs(queue: string): Promise<boolean> {
    return this.#sessions.use((session) => session.queue(queue).hasJobs());
  }

  /** It never rejects. The next batch of the queue sets it too. */
  async setPaused(queue: string, isPaused: boolean): Promise<void> {
    await this.#sessions
      .use((session) => session.queue(queue).setPaused(isPaused))
      .catch(this.#report);
  }

  async #applyAll(): Promise<void> {
    this.#isDue = false;
    let applied: string | undefined;
    let members: string[] = [];
    let failed: string[] = [];
    do {
      // After a batch that has got nowhere, the next waits for another pass.
      const isStuck = failed.length > 0 && failed.length >= members.length;
      const limit = this.#isStopped || isStuck ? 0 : BATCH_SIZE;
      const batch = await this.store.run<Batch>('takeChanges', { applied, failed, limit });
      const changes = fromLua(batch.changes);
      failed = [...(batch.wasLate ? members : []), ...(await this.#apply(changes, batch.paused))];
      members = changes.map(({ queue, id }) => `${queue}:${id}`);
      applied = batch.id;
    } while (applied !== undefined || failed.length > 0);
  }

  /** Gives `<queue>:<id>` for each job that BullMQ may now have wrong. */
  async #apply(changes: readonly Change[], paused: Batch['paused']): Promise<string[]> {
    const results = Object.entries(paused).map(async ([queue, isPaused]) => {
      const own = changes.filter((change) => change.queue === queue);
      const failed = await this.#sessions
        .use((session) => session.queue(queue).apply(own, isPaused))
        .catch((error: unknown) => {
          this.#report(error);
          return own.map(({ id }) => id);
        });
      return [...failed].map((id) => `${queue}:${id}`);
    });
    return (await Promise.all(results)).flat();
  }

  /** A full Redis is reported by the calls that it refuses. */
  readonly #report = (error: unknown): void => {
    if (!/\bOOM /.test(messageOf(error))) this.store.report(error);
  };

  #connect(): Session {
    const { createClient, prefix } = this.store.settings;
    const client = createClient();
    // One listener for each queue is no leak.
    client.setMaxListeners(Infinity);
    const queues = new Map<string, BullQueue>();
    // Its check prints a warning for each queue under any policy but `noeviction`. We have our own.
    const options = { connection: client, prefix, skipVersionCheck: true };
    return {
      connection: new Connection(client, () => queues.forEach((queue) => queue.close())),
      queue: (name) => {
        if (!queues.has(name)) queues.set(name, new BullQueue(this.bull, name, options));
        return queues.get(name)!;
      },
    };
  }
}
