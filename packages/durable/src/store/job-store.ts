import { AsyncConfigurationError } from 'nestjs-async';
import { inCleanContext } from 'nestjs-async/internal';
import { migrate, openDatabase } from 'nestjs-async/internal/sql';
import type { Database, DatabaseSource, Queryable } from 'nestjs-async/internal/sql';
import type { Db, JobInsert, PgBoss, QueueStats } from 'pg-boss';
import type { QueueCounts } from '../durable-jobs.js';
import type { Envelope } from '../format/envelope.js';
import { Batcher } from './batcher.js';
import { asDb, QUEUE_OPTIONS, startBoss } from './boss.js';
import { DatabaseHealth } from './database-health.js';
import { PlannerStatistics } from './planner-statistics.js';
import { DURABLE_SCHEMA, identityOf } from './schema.js';

export interface NewJob {
  /** Never used twice, or a lapsed claim on the earlier row would fit the later one. */
  readonly rowId: string;
  readonly dedupeKey?: string;
  readonly envelope: Envelope;
  /** In milliseconds, counted on the database's clock. */
  readonly delay: number;
}

/**
 * One worker's hold on a job. Every write names `retryCount`, which grows with each claim, so a
 * worker that has lost the job cannot disturb the one that has it now.
 */
export interface Claim {
  readonly queue: string;
  readonly id: string;
  readonly retryCount: number;
  readonly envelope: Envelope;
}

interface OpenQueue {
  readonly inserts: Batcher<NewJob>;
  readonly completions: Batcher<Claim>;
}

/** It marks a job whose wait is a backoff, which tests may skip, and not a delay. */
const RETRY_PRIORITY = 1;
const LONGEST_DELAY = 100 * 365 * 24 * 60 * 60 * 1_000;

function asInterval(delay: number): string {
  return `${Math.ceil(Math.min(delay, LONGEST_DELAY))} milliseconds`;
}

/**
 * A standard queue keeps one row for each `singletonKey` in each period since 1970. This is the
 * longest period that pg-boss takes, so a key is in use until its row is deleted.
 */
const DEDUPE_PERIOD_SECONDS = 2 ** 31 - 1;

function asRow({ rowId, dedupeKey, envelope, delay }: NewJob): JobInsert {
  const row = { id: rowId, data: envelope, startAfter: asInterval(delay) };
  if (!dedupeKey) return row;
  return { ...row, singletonKey: dedupeKey, singletonSeconds: DEDUPE_PERIOD_SECONDS };
}

/** The jobs in pg-boss. */
export class JobStore {
  readonly health = new DatabaseHealth();
  readonly #queues = new Map<string, OpenQueue>();
  readonly #creations = new Map<string, Promise<OpenQueue>>();
  readonly #statistics: PlannerStatistics;
  #isClosed = false;

  private constructor(
    readonly database: Database,
    readonly identity: string,
    readonly channel: string,
    private readonly boss: PgBoss,
  ) {
    this.#statistics = new PlannerStatistics(database);
  }

  static async open(source: DatabaseSource, queues: readonly string[]): Promise<JobStore> {
    const database = await openDatabase(source, 'DurableModule');
    let store: JobStore | undefined;
    try {
      await migrate(database, DURABLE_SCHEMA);
      const identity = await identityOf(database, database.kind);
      const { boss, channel } = await startBoss(database);
      store = new JobStore(database, identity, channel, boss);
      for (const queue of queues) await store.ensureQueue(queue);
      return store;
    } catch (error) {
      await (store ?? database).close();
      throw error;
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.boss.stop().finally(() => this.database.close());
  }

  ensureQueue(name: string): Promise<OpenQueue> {
    let creation = this.#creations.get(name);
    if (!creation) {
      creation = inCleanContext(() => this.#createQueue(name));
      this.#creations.set(name, creation);
      creation.catch(() => this.#creations.delete(name));
    }
    return creation;
  }

  async add(queue: string, job: NewJob): Promise<void> {
    if (this.#isClosed) {
      throw new Error(`${job.envelope.name} was not stored: the application has shut down.`);
    }
    const { inserts } = this.#queues.get(queue) ?? (await this.ensureQueue(queue));
    // A dedupe key waits for any open transaction that has used it, and must hold up no other job.
    await (job.dedupeKey ? this.boss.insert(queue, [asRow(job)]) : inserts.add(job));
  }

  async addIn(tx: Queryable, queue: string, job: NewJob): Promise<void> {
    if (!this.#queues.has(queue) && this.database.kind === 'pglite') {
      throw new AsyncConfigurationError(
        `${job.envelope.name} needs the queue '${queue}', and PGlite cannot create it while a ` +
          'transaction is open. Add it to DurableModule.forRoot({ queues }).',
      );
    }
    await this.ensureQueue(queue);
    // pg-boss looks into some errors with a query of its own, which would wait for this transaction.
    let failure: { error: unknown } | undefined;
    const executeSql: Db['executeSql'] = (text, values) =>
      tx.query(text, values).catch((error: unknown) => {
        failure = { error };
        return { rows: [] };
      });
    await this.boss.insert(queue, [asRow(job)], { db: { executeSql } });
    if (failure) throw failure.error;
  }

  /** @param kind `'backing-off'` takes retries whose time has not come */
  async claim(queue: string, batchSize: number, kind: 'due' | 'backing-off'): Promise<Claim[]> {
    await this.ensureQueue(queue);
    const early = kind === 'backing-off' && { ignoreStartAfter: true, minPriority: RETRY_PRIORITY };
    const jobs = await this.boss.fetch<Envelope | null>(queue, { batchSize, ...early });
    // A row that someone else has written is kept, like any other that this release cannot read.
    return jobs.map(({ id, retryCount, data }) => ({
      queue,
      id,
      retryCount,
      envelope: data ?? ({} as Envelope),
    }));
  }

  /** Renews the claims, and returns those that were lost. */
  async touch(queue: string, claims: Claim[], sql: Queryable): Promise<Claim[]> {
    const { settled } = await this.boss.touch(queue, claims, { db: asDb(sql) });
    const renewed = new Set(settled);
    return claims.filter(({ id }) => !renewed.has(id));
  }

  /** A finished job is deleted, which frees its dedupe key and keeps the table small. */
  complete(claim: Claim): Promise<void> {
    return this.#queues.get(claim.queue)!.completions.add(claim);
  }

  /** @returns false if the claim was lost */
  async removeIn(tx: Queryable, claim: Claim): Promise<boolean> {
    const { affected } = await this.boss.deleteJob(claim.queue, claim, { db: asDb(tx) });
    return affected > 0;
  }

  /** Hands a job back, to be claimed again after `delay`. */
  release(claim: Claim, next: Pick<Envelope, 'attempt' | 'crashes'>, delay: number): Promise<void> {
    const { queue, id, envelope, retryCount } = claim;
    return this.database.transaction(async (tx) => {
      const db = asDb(tx);
      const { affected } = await this.boss.fail(queue, claim, null, { db });
      if (affected === 0) return;
      const priority = next.attempt > envelope.attempt ? RETRY_PRIORITY : 0;
      const data = { ...envelope, ...next, claims: retryCount + 1 };
      await this.boss.update(queue, data, { id, db, priority, startAfter: asInterval(delay) });
    });
  }

  /** Frees the jobs of dead workers, and counts the queues. One process in a second does the work. */
  async supervise(): Promise<void> {
    const { isSteady } = this.health;
    if (isSteady) await this.boss.supervise();
    await this.#statistics.keepUpWith(await (isSteady ? this.boss.getQueues() : this.#measure()));
  }

  /** Whether another process can have a claim. PGlite serves only one. */
  async mayBeClaimed(): Promise<boolean> {
    if (this.database.kind === 'pglite') return false;
    for (const { name } of await this.boss.getQueues()) {
      if ((await this.boss.findJobs(name, { limit: 1 })).length > 0) return true;
    }
    return false;
  }

  async counts(): Promise<Omit<QueueCounts, 'deadLetters'>[]> {
    return (await this.#measure()).map((queue) => ({
      queue: queue.name,
      ready: queue.readyCount,
      delayed: queue.deferredCount,
      active: queue.activeCount,
    }));
  }

  /** Frees no claim. pg-boss counts anew only if no worker has done so for a minute. */
  async #measure(): Promise<(QueueStats & { table: string })[]> {
    const queues = [];
    for (const { name, table } of await this.boss.getQueues()) {
      const [stats] = await this.boss.getQueueStats(name, { force: true });
      queues.push({ ...stats!, table });
    }
    return queues;
  }

  async #createQueue(name: string): Promise<OpenQueue> {
    // This also fills pg-boss's cache. A miss there would query past the caller's transaction.
    await this.boss.createQueue(name, QUEUE_OPTIONS);
    const queue: OpenQueue = {
      inserts: new Batcher(100, (jobs) => this.boss.insert(name, jobs.map(asRow))),
      completions: new Batcher(1_000, (claims) => this.boss.deleteJob(name, claims)),
    };
    this.#queues.set(name, queue);
    return queue;
  }
}
