import { Logger } from '@nestjs/common';
import { loadPeer, messageOf } from 'nestjs-async/internal';
import type { Database, Queryable } from 'nestjs-async/internal/sql';
import type { Clock, Db, PgBoss, Queue } from 'pg-boss';

export const logger = new Logger('DurableModule');

const DAY_SECONDS = 24 * 60 * 60;

export const QUEUE_OPTIONS: Omit<Queue, 'name'> = {
  notify: true,
  // The shortest that pg-boss allows. By default a killed worker's job waits for its expiry.
  heartbeatSeconds: 10,
  // The longest that it allows. By default a job starts a second time after 15 minutes.
  expireInSeconds: 14 * DAY_SECONDS,
  // By default a waiting job is deleted after 14 days.
  retentionSeconds: 60 * 365 * DAY_SECONDS,
  // The envelope counts attempts and crashes, each by itself, so pg-boss must never give up.
  retryLimit: 2 ** 31 - 2,
  retryDelay: 0,
  warningQueueSize: 2 ** 31 - 1,
};

export function asDb(sql: Queryable): Db {
  return { executeSql: (text, values) => sql.query(text, values) };
}

/** A boot that fails runs no shutdown hook, and pg-boss's timers would keep that process alive. */
const backgroundClock: Clock = {
  now: () => Date.now(),
  setTimeout: (callback, delay) => setTimeout(callback, delay).unref(),
  setInterval: (callback, delay) => setInterval(callback, delay).unref(),
  clearTimeout: (timer) => clearTimeout(timer as NodeJS.Timeout),
  clearInterval: (timer) => clearInterval(timer as NodeJS.Timeout),
};

export interface StartedBoss {
  readonly boss: PgBoss;
  /** Where pg-boss announces a new job, with the name of its queue. */
  readonly channel: string;
}

export async function startBoss(database: Database): Promise<StartedBoss> {
  const pgBoss = await loadPeer('DurableModule', 'pg-boss@12', () => import('pg-boss'));
  const isPGlite = database.kind === 'pglite';
  const db = isPGlite
    ? pgBoss.fromPglite(database.driver as Parameters<typeof pgBoss.fromPglite>[0])
    : overPool(database);

  let channel = '';
  const boss = new pgBoss.PgBoss({
    db: {
      executeSql: (text, values) => db.executeSql(text, values),
      // pg-boss would wake only its own workers. Ours listen for themselves, once they start.
      listen(name) {
        channel = name;
        return Promise.resolve({ close: () => Promise.resolve() });
      },
    },
    backend: isPGlite ? 'pglite' : 'postgres',
    schema: 'nestjs_async',
    createSchema: false,
    useListenNotify: true,
    // The watchdog calls `supervise` when it is safe to.
    supervise: false,
    monitorIntervalSeconds: 1,
    // It runs within `supervise`, and no dead worker's job would be freed until it had ended.
    reindex: false,
    schedule: false,
    registerInstance: false,
    openTelemetry: { enabled: false },
    clock: backgroundClock,
  });
  boss.on('error', (error) => logger.warn(`pg-boss: ${messageOf(error)}`));
  boss.on('warning', ({ message }) => logger.warn(`pg-boss: ${message}`));
  await boss.start().catch(async (error: unknown) => {
    await boss.stop({ graceful: false });
    throw error;
  });
  return { boss, channel };
}

function overPool(pool: Queryable): Db {
  return {
    async executeSql(text, values) {
      // pg answers a script of several statements with a list.
      const results = [await pool.query(text, values)].flat();
      return { rows: results.flatMap(({ rows }) => rows) };
    },
  };
}
