import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import { durableMigrationSql } from 'nestjs-async/durable';
import { migrationSql } from 'nestjs-async/internal/sql';
import { PgBoss } from 'pg-boss';
import { version1, version2 } from '../../postgres/src/schema/released-formats.js';
import { sideBySide } from './world.js';

const scenario = sideBySide({ atOnce: 3 });

const fixture = (name) => readFileSync(new URL(name, import.meta.url), 'utf8');
const VERSION_1 = fixture('stored-jobs-v1.sql');
const VERSION_2 = fixture('stored-jobs-v2.sql');

const payloadOf = (order) => `[{"args":1,"context":3},[2],"${order}",{}]`;

/** A role with the rights that the manual lists, on the tables that exist now. */
async function restrictedRole(world) {
  const url = new URL(world.url);
  const role = (url.username = url.password = url.pathname.slice(1));
  await world.observer.query(`
    CREATE ROLE ${role} LOGIN PASSWORD '${role}';
    GRANT USAGE ON SCHEMA nestjs_async TO ${role};
    GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA nestjs_async TO ${role}`);
  world.defer(() => world.observer.query(`DROP OWNED BY ${role}; DROP ROLE ${role}`));
  return url.href;
}

/** Everything in the schema that is not of format 3. */
async function leftovers({ observer }) {
  const { rows } = await observer.query(`
    SELECT name FROM (SELECT relname AS name, relnamespace AS schema FROM pg_class
                      UNION ALL SELECT proname, pronamespace FROM pg_proc
                      UNION ALL SELECT typname, typnamespace FROM pg_type WHERE typtype = 'e') objects
     WHERE schema = 'nestjs_async'::regnamespace AND (name !~ '^(durable_|migrations)' OR name = 'durable_upgrade')`);
  return rows.map(({ name }) => name);
}

/** Completed jobs in format 2. */
const addHistory = ({ observer }, count) =>
  observer.query(`
    INSERT INTO nestjs_async.durable_jobs (id, queue, name, lane, state, priority, call, run_at, finished_at, expires_at)
    SELECT gen_random_uuid(), 'work', 'Work.run', 'lane', 'completed', 0, '{"payload": ""}', now(), now(), now() + '1 day'
      FROM generate_series(1, ${count})`);

scenario('each call of a process of format 1 is run or refused', async (world) => {
  await world.observer.query(VERSION_1);
  // It uses pg-boss as that release does.
  const options = { schema: 'nestjs_async', max: 1, supervise: false, schedule: false };
  const old = new PgBoss({ connectionString: world.url, ...options }).on('error', () => {});
  await old.start();
  world.defer(() => old.stop({ graceful: false }).catch(() => {}));
  await old.createQueue('work', { heartbeatSeconds: 10 });
  const accepted = [];
  const store = async (order) => {
    const data = {
      v: 1,
      id: randomUUID(),
      name: 'Work.run',
      attempt: 1,
      payload: payloadOf(order),
    };
    await old.insert('work', [{ id: data.id, data }]);
    accepted.push(order);
  };
  await store('held by the old one');
  await old.fetch('work');

  const calls = (async () => {
    for (let order = 0; order < 100_000; order++) await store(`call ${order}`);
  })();
  const [{ work }] = await Promise.all([
    world.startApp(),
    expect(calls).rejects.toThrow('does not exist'),
  ]);
  await until(() => work.runs.length === accepted.length);
  expect(work.runs.map(({ order }) => order)).toEqual(accepted);
  await expect(store('late')).rejects.toThrow('does not exist');
  expect(await leftovers(world)).toEqual([]);
});

scenario('each call of a process of format 2 is run or refused', async (world) => {
  await world.observer.query(VERSION_2);
  const job = (order) => ({
    id: randomUUID(),
    queue: 'work',
    name: 'Work.run',
    call: { payload: payloadOf(order) },
  });
  // The two statements with which that release stores a job: in a transaction, and outside one.
  const inTransaction = (sql, order) =>
    sql.query('INSERT INTO nestjs_async.durable_inbox (job) VALUES ($1)', [job(order)]);
  const alone = (order) =>
    world.observer.query(
      `INSERT INTO nestjs_async.durable_jobs (id, queue, name, lane, call, priority, run_at, state)
       VALUES ($1, 'work', 'Work.run', 'lane', $2, 0, now(), 'waiting')`,
      [randomUUID(), job(order).call],
    );
  await alone('before');
  const open = await world.createPool(1).connect();
  await open.query('BEGIN');
  await inTransaction(open, 'committed during the upgrade');

  const booting = world.startApp();
  const waits = `SELECT FROM pg_locks WHERE NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`;
  await until(async () => (await world.observer.query(waits)).rows.length > 0);
  await open.query('COMMIT').finally(() => open.release());
  const { work } = await booting;
  await until(() => work.runs.length === 2);
  expect(work.runs.map(({ order }) => order)).toEqual(['before', 'committed during the upgrade']);

  await expect(alone('late')).rejects.toThrow('does not exist');
  await expect(inTransaction(world.observer, 'late')).rejects.toThrow('does not exist');
  // That release refuses to boot on tables with this mark.
  const { rows } = await world.observer.query(
    'SELECT max(compatible_from) FROM nestjs_async.migrations',
  );
  expect(rows).toEqual([{ max: 3 }]);
  expect(await leftovers(world)).toEqual([]);
});

scenario('an upgrade that is killed goes on, also in two processes at once', async (world) => {
  const script = migrationSql({ component: 'durable', migrations: [version1, version2] });
  await world.observer.query(script);
  await addHistory(world, 20_000);
  await world.observer.query(`INSERT INTO nestjs_async.durable_queues VALUES ('work', true, 3)`);
  await world.observer.query(durableMigrationSql().split('DO $upgrade$\n')[0]);

  // The first boot moves some steps, and then waits for this row.
  const blocker = await world.createPool(1).connect();
  await blocker.query(
    'BEGIN; SELECT FROM nestjs_async.old_jobs ORDER BY id DESC LIMIT 1 FOR UPDATE',
  );
  let failure;
  world.startApp().catch((error) => (failure = error));
  const kill = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                 WHERE datname = current_database() AND wait_event_type = 'Lock'`;
  await until(async () => (await world.observer.query(kill), failure));
  expect(failure.message).toContain('terminat');
  await blocker.query('ROLLBACK').finally(() => blocker.release());
  const moved = await world.observer.query(
    'SELECT count(*)::int FROM nestjs_async.durable_history',
  );
  expect(moved.rows).toEqual([{ count: 18_000 }]);

  const [{ jobs }] = await Promise.all([world.startApp(), world.startApp()]);
  expect(await jobs.count({ state: 'completed' })).toBe(20_000);
  expect(await jobs.queueStats()).toMatchObject([
    { queue: 'work', isPaused: true, concurrency: 3 },
  ]);
  expect(await leftovers(world)).toEqual([]);
});

for (const [format, tables, history] of [
  [1, VERSION_1, 0],
  // More than the script moves, so that the application has to finish.
  [2, VERSION_2, 52_000],
] as const) {
  scenario(
    `the script upgrades format ${format} for a role that cannot, whose rights carry over`,
    async (world) => {
      await world.observer.query(tables);
      if (history) await addHistory(world, history);
      const database = await restrictedRole(world);
      await expect(world.startApp({ database })).rejects.toThrow('durableMigrationSql()');

      await world.observer.query(durableMigrationSql());
      const { work, jobs } = await world.startApp({ database });
      expect(await jobs.count({ name: 'Work.run' })).toBe(history);
      await work.runOnce(1);
      await until(() => work.runs.length === 1);
      expect(await leftovers(world)).toEqual([]);
    },
  );
}

scenario(
  'the script creates the tables, again and again, and leaves the session as it was',
  async (world) => {
    const script = `BEGIN; ${durableMigrationSql()} ${durableMigrationSql()} SHOW search_path; COMMIT`;
    const results = await world.observer.query(script);
    expect(results.at(-2).rows).toEqual([{ search_path: '"$user", public' }]);
    expect(await leftovers(world)).toEqual([]);
    const { work } = await world.startApp({ database: await restrictedRole(world) });
    await work.run(1);
    await until(() => work.runs.length === 1);
  },
);
