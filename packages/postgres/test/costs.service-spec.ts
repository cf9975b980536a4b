import { randomUUID } from 'node:crypto';
import { describe, expect, it } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import { HOUR, idsOf, METHOD, newJob } from '@nestjs-async/test-support/engine-contract/store';
import { settlement, useStore } from '@nestjs-async/test-support/engine-contract/store';
import { JOB_STATES, type NewJob } from 'nestjs-async/internal/engine';
import { PostgresDatabase } from '../../sql/src/postgres/postgres-database.js';
import { usePostgresEngine } from './store.js';

// What a statement costs is counted in the blocks that it reads, which no busy machine changes.

const database = usePostgresEngine();
const store = useStore(database.subject);

async function addMany(count: number, fields: (n: number) => Partial<NewJob>) {
  for (let first = 0; first < count; first += 1_000) {
    const length = Math.min(1_000, count - first);
    await store.main.add(...Array.from({ length }, (_, n) => fields(first + n)));
  }
}

async function drain() {
  for (let claims; (claims = await store.main.claim(1_000)).length > 0;) {
    await store.main.engine.worker.settle(
      claims.map((each) => settlement(each, { type: 'completed' })),
    );
  }
}

/** Runs `work`, and gives the blocks that its statements read, when each is first tried and undone. */
async function blocksOf(work: (process) => Promise<unknown>) {
  const { query } = PostgresDatabase.prototype;
  let blocks = 0;
  let isCounting = false;
  PostgresDatabase.prototype.query = async function (text, values, options) {
    const undo = new Error('Undo');
    const measure = async (tx) => {
      // The first run also reads the catalogs.
      await tx.query('SAVEPOINT first');
      await tx.query(text, values, options);
      await tx.query('ROLLBACK TO first');
      const { rows } = await tx.query(
        `EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) ${text}`,
        values,
        options,
      );
      const [{ Plan }] = rows[0]['QUERY PLAN'];
      blocks += Plan['Shared Hit Blocks'] + Plan['Shared Read Blocks'];
      throw undo;
    };
    if (isCounting && !/durable_(poll|purge|tidy)/.test(text))
      await expect(this.transaction(measure)).rejects.toBe(undo);
    return query.call(this, text, values, options);
  };
  // An engine binds its database's methods when it opens, so the work gets one of its own.
  const measured = await store
    .join({ watches: false })
    .finally(() => (PostgresDatabase.prototype.query = query));
  await measured.watch();
  await measured.engine.worker.catchUp();
  isCounting = true;
  await work(measured);
  isCounting = false;
  await measured.stop();
  return blocks;
}

async function hasOpenTransactionBefore(xid: string) {
  const select = 'SELECT txid_snapshot_xmin(txid_current_snapshot()) < $1 AS "isOpen"';
  return (await database.rows(select, [xid]))[0].isOpen;
}

const claimOne = async (process) => {
  const request = { queue: 'mail', token: Date.now(), limit: 1, freeSlots: 1 };
  const claims = await process.engine.worker.claim(request);
  expect(claims).toHaveLength(1);
  await process.complete(claims[0]);
};

describe('a claim', () => {
  it('reads no job that the process cannot run, that is delayed, or that is behind another', async () => {
    await addMany(10, () => ({}));
    const alone = await blocksOf(claimOne);
    await addMany(10_000, () => ({ name: 'Unknown.method', priority: 5 }));
    await addMany(10_000, () => ({ delay: HOUR, priority: 5 }));
    await addMany(5_000, (n) => ({
      keys: { order: 'one' },
      priority: 5,
      delay: n === 0 ? HOUR : 0,
    }));
    expect(await blocksOf(claimOne)).toBeLessThan(alone + 60);
  });

  it('reads no key that is out of tokens', async () => {
    const concurrencyLimit = { name: 'all', max: 5_000, hasKey: false };
    const rateLimit = { name: 'tenant', max: 1, per: HOUR, hasKey: true };
    await store.main.declare({ methods: [{ ...METHOD, concurrencyLimit, rateLimit }] });
    const of = (tenant) => ({ keys: { concurrency: 'all:', rate: `tenant:${tenant}` } });
    const claimNew = async (process) => (await store.main.add(of(randomUUID())), claimOne(process));
    const alone = await blocksOf(claimNew);

    await addMany(4_000, (n) => of(n % 2_000));
    await drain();
    expect(await store.main.statsOf()).toMatchObject({ waiting: 2_000 });
    await database.rows('VACUUM');
    expect(await blocksOf(claimNew)).toBeLessThan(2.5 * alone);
  });

  it.each([
    ['in turn', (n) => n % 50],
    ['one after the other', (n) => Math.floor(n / 100)],
  ])(
    'takes the jobs of 50 methods that were called %s in order, and cheaply',
    async (_, methodOf) => {
      const claimMany = (process) =>
        process.engine.worker.claim({ queue: 'mail', token: 1, limit: 500, freeSlots: 0 });
      await addMany(5_000, () => ({}));
      const ofOne = await blocksOf(claimMany);
      await store.main.engine.testing.clear();

      const jobs = Array.from({ length: 5_000 }, (_, n) =>
        newJob({ name: `Mail.m${methodOf(n)}` }),
      );
      await store.main.engine.writer.add(jobs);
      let claims;
      expect(await blocksOf(async (process) => (claims = await claimMany(process)))).toBeLessThan(
        1.5 * ofOne,
      );
      expect(idsOf(claims)).toEqual(idsOf(jobs.slice(0, 500)));
    },
  );

  it('passes over the jobs that an old snapshot keeps, and no more', async () => {
    const old = await database.connect();
    await old.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
    try {
      await addMany(20_000, () => ({}));
      await drain();
      await database.rows('VACUUM ANALYZE');
      await addMany(1, () => ({}));
      expect(await blocksOf(claimOne)).toBeLessThan(2_500);
    } finally {
      await old.query('ROLLBACK').finally(() => old.release());
    }
  });
});

it('looks jobs up, and acts on them, at the same cost among ten times as many', async () => {
  const page = { limit: 50 };
  const calls = {
    get: ({ reader }, ids) => reader.get(ids),
    list: ({ reader }) => reader.list({ states: JOB_STATES }, page),
    oldest: ({ reader }) => reader.list({ states: ['completed'] }, { ...page, order: 'oldest' }),
    byName: ({ reader }) => reader.list({ states: JOB_STATES, name: 'Mail.rare' }, page),
    byTag: ({ reader }) => reader.list({ states: JOB_STATES, tag: 'rare' }, page),
    running: ({ reader }) => reader.count({ states: ['running'] }),
    waiting: ({ reader }) => reader.count({ states: ['waiting'] }),
    countByName: ({ reader }) => reader.count({ states: JOB_STATES, name: 'Mail.rare' }),
    deadLetters: ({ reader }) => reader.deadLetters('mail', page),
    groups: ({ reader }) => reader.deadLetterGroups(),
    outcomes: ({ reader }) => reader.outcomes(60),
    queueNames: ({ reader }) => reader.queueNames(),
    pause: ({ controls }) => controls.controlQueue('mail', { isPaused: true }),
    resume: ({ controls }) => controls.controlQueue('mail', { isPaused: false }),
    retry: ({ controls }, ids) => controls.retry(ids),
    promote: ({ controls }, ids) => controls.promote(ids),
    cancel: ({ controls }, ids) => controls.cancel(ids),
    delete: ({ controls }, ids) => controls.delete(ids),
  };
  const costs = async (others: number) => {
    await addMany(others, (n) => ({ tags: [`order:${n}`] }));
    await drain();
    await addMany(others, (n) => ({ tags: [`order:${n}`], delay: HOUR }));
    const ids = await store.main.add({ name: 'Mail.rare', tags: ['rare'], delay: HOUR });
    await database.rows('VACUUM');
    const blocks = {};
    for (const [name, call] of Object.entries(calls)) {
      blocks[name] = await blocksOf(({ engine }) => call(engine, ids));
    }
    return blocks;
  };
  const [small, large] = [await costs(1_000), await costs(9_000)];
  const grown = Object.keys(calls).filter((name) => large[name] > 1.6 * small[name] + 10);
  expect(grown.map((name) => [name, small[name], large[name]])).toEqual([]);
});

it('keeps its busy tables small under a steady stream, with no autovacuum', async () => {
  await database.rows(`ALTER TABLE nestjs_async.durable_jobs SET (autovacuum_enabled = off)`);
  const read = `SELECT pg_total_relation_size(relid)::float8 AS size, vacuum_count::int AS vacuums
                  FROM pg_stat_user_tables WHERE relname = 'durable_jobs'`;
  // The count of jobs between vacuums begins at random. One large write sets it to zero, so that
  // each round below ends with a vacuum.
  const [before] = await database.rows(read);
  await addMany(20_000, () => ({}));
  const claims = [];
  while (claims.length < 20_000) claims.push(...(await store.main.claim(1_000)));
  await store.main.engine.worker.settle(
    claims.map((each) => settlement(each, { type: 'completed' })),
  );
  await until(async () => (await database.rows(read))[0].vacuums > before.vacuums);
  await until(async () => {
    await database.rows('VACUUM FULL nestjs_async.durable_jobs');
    return (await database.rows(read))[0].size < 1_000_000;
  });

  const sizes = [];
  for (let round = 0; round < 3; round++) {
    const [{ vacuums }] = await database.rows(read);
    for (let step = 0; step < 20; step++) await addMany(1_000, () => ({})).then(drain);
    const [{ xid }] = await database.rows('SELECT txid_current() AS xid');
    const wasHeldBack = await hasOpenTransactionBefore(xid);
    await until(async () => (await database.rows(read))[0].vacuums > vacuums);
    // An older transaction in any database, such as another test's, keeps a vacuum from freeing rows.
    if (wasHeldBack) {
      await until(async () => !(await hasOpenTransactionBefore(xid)));
      await database.rows('VACUUM nestjs_async.durable_jobs');
    }
    sizes.push((await database.rows(read))[0].size);
  }
  expect(sizes[2]).toBeLessThan(1.7 * sizes[0]);
}, 180_000);
