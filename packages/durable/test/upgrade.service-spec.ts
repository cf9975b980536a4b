import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect } from '@jest/globals';
import { latch, until } from '@nestjs-async/test-support';
import { durableMigrationSql } from 'nestjs-async/durable';
import { getRollbackPlans, PgBoss } from 'pg-boss';
import { sideBySide } from './world.js';

const scenario = sideBySide();

const VERSION_1 = readFileSync(new URL('stored-jobs-v1.sql', import.meta.url), 'utf8');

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

scenario('a process of format 1 works on beside the upgrade, and no job is lost', async (world) => {
  await world.observer.query(VERSION_1);
  // It uses pg-boss as that release does.
  const old = new PgBoss({
    connectionString: world.url,
    schema: 'nestjs_async',
    max: 1,
    supervise: false,
    schedule: false,
  });
  await old.start();
  world.defer(() => old.stop({ graceful: false }));
  await old.createQueue('work', { heartbeatSeconds: 10 });
  const store = (order, name = 'Work.run') => {
    const payload = `[{"args":1,"context":3},[2],"${order}",{}]`;
    const data = { v: 1, id: randomUUID(), name, attempt: 1, crashes: 0, claims: 0, payload };
    return old.insert('work', [{ id: data.id, data }]);
  };
  await store('held by the old one');
  const [held] = await old.fetch('work');
  await store('before');
  await store('of a removed method', 'Work.removed');

  const { work, jobs } = await world.startApp();
  await jobs.pause('work');
  await work.run('new');
  await old.supervise();
  const [removed, ...others] = await old.fetch('work', { batchSize: 10 });
  expect([removed.data.name, others]).toEqual(['Work.removed', []]);
  await jobs.resume('work');
  await store('after');
  await until(async () => (await old.touch('work', held), work.runs.length === 3));
  expect(work.runs.map(({ order }) => order).sort()).toEqual(['after', 'before', 'new']);

  // It dies, with the job.
  await until(() => work.runs.length === 4);
  expect(work.runs[3]).toEqual({ order: 'held by the old one', attempt: 1 });
});

scenario(
  'the script upgrades format 1 for a role that cannot, whose rights carry over',
  async (world) => {
    await world.observer.query(VERSION_1);
    const database = await restrictedRole(world);
    await expect(world.startApp({ database })).rejects.toThrow('durableMigrationSql()');

    await world.observer.query(durableMigrationSql());
    const { work } = await world.startApp({ database });
    await work.runOnce(1);
    await until(() => work.runs.length === 1);
  },
);

scenario(
  'the script creates the tables, again and again, and upgrades those of pg-boss',
  async (world) => {
    await world.observer.query(`BEGIN; ${durableMigrationSql()} ${durableMigrationSql()} COMMIT`);
    const database = await restrictedRole(world);
    const { rows } = await world.observer.query('SELECT version FROM nestjs_async.version');
    await world.observer.query(getRollbackPlans('nestjs_async', rows[0].version));
    await expect(world.startApp({ database })).rejects.toThrow(
      /must be owner.*durableMigrationSql\(\)/,
    );

    await world.observer.query(durableMigrationSql());
    const { work } = await world.startApp({ database });
    await work.run(1);
    await until(() => work.runs.length === 1);
  },
);

scenario(
  'a slow statement tells the planner of a burst, also under a role that owns nothing',
  async (world) => {
    await world.observer.query(durableMigrationSql());
    const { work, jobs } = await world.startApp({ database: await restrictedRole(world) });
    // Whether a stale plan is slow enough depends on the machine, so a trigger stands in for it.
    await world.observer.query(`
      ALTER TABLE nestjs_async.job_common SET (autovacuum_enabled = off);
      CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(1.2); RETURN OLD; END';
      CREATE TRIGGER slow BEFORE DELETE ON nestjs_async.job_common
        FOR EACH ROW EXECUTE FUNCTION slow()`);
    const gate = latch();
    world.defer(gate.open);
    work.behaviour = () => work.runs.length > 1 && gate.opened;

    await jobs.pause('work');
    await Promise.all(Array.from({ length: 2_000 }, (_, order) => work.run(order)));
    await jobs.resume('work');
    const believed = `SELECT reltuples FROM pg_class WHERE relname = 'job_common'`;
    await until(async () => (await world.observer.query(believed)).rows[0].reltuples > 1_000);
    await world.observer.query('DROP FUNCTION slow CASCADE');
  },
);
