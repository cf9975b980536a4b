import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Redis } from 'ioredis';
import mysql from 'mysql2/promise';
import { boot, proxyTo, REDIS_URL, until } from '@nestjs-async/test-support';
import { useMariaDb, usePostgres } from '@nestjs-async/test-support/databases';
import { starterFor } from '@nestjs-async/test-support/durable-behaviour/start';
import { describeControlsInTransactions } from '@nestjs-async/test-support/durable-behaviour/transactions';
import { openTypeOrm, type Orm } from '@nestjs-async/test-support/orms';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { Durable, DurableJobs, DurableModule } from 'nestjs-async/durable';
import { enqueued, mysqlOutbox, postgresOutbox, withJobOptions } from 'nestjs-async/durable';
import { trackTransaction } from 'nestjs-async/transactions';

const PROCESS = new URL('outbox-process.mjs', import.meta.url).pathname;

let sent: string[] = [];

@Injectable()
class Mail {
  @Durable('mail')
  send(subject: string): Promise<void> {
    sent.push(subject);
    return Promise.resolve();
  }
}

const [postgres, mariaDb, jobsDatabase] = [usePostgres(), useMariaDb(), usePostgres()];
const prefix = `nestjs-async-test-${randomUUID()}`;
const cleanUps: (() => unknown)[] = [];

afterEach(() => void (sent = []));
afterAll(async () => {
  for (const cleanUp of cleanUps) await cleanUp();
  const redis = new Redis(REDIS_URL);
  for await (const keys of redis.scanStream({ match: `${prefix}*`, count: 5_000 })) {
    if (keys.length > 0) await redis.unlink(keys);
  }
  redis.disconnect();
});

type Store = { database: string } | { connection: string; prefix: string };

const inPostgres = {
  engine: 'PostgreSQL',
  server: jobsDatabase,
  at: (database: string): Store => ({ database }),
};
const bullmq = {
  engine: 'BullMQ',
  server: () => REDIS_URL,
  at: (connection: string): Store => ({ connection, prefix }),
};

describe.each([
  { data: 'MariaDB', url: mariaDb, ...inPostgres },
  { data: 'MariaDB', url: mariaDb, ...bullmq },
  { data: 'PostgreSQL', url: postgres, ...inPostgres },
  { data: 'PostgreSQL', url: postgres, ...bullmq },
])('data in $data, and jobs in $engine', ({ url, server, at }) => {
  let orm: Orm;
  let pool: mysql.Pool | undefined;
  beforeAll(async () => {
    orm = await openTypeOrm(url());
    if (url === mariaDb) pool = mysql.createPool(url());
  });
  afterAll(() => Promise.all([orm.close(), pool?.end()]));

  const engineOf = (store: Store) =>
    'database' in store ? store : { engine: bullmqEngine(store) };
  const outboxAt = (at: string, own = pool) => (own ? mysqlOutbox(own) : postgresOutbox(at));

  async function start({ store = at(server()), hasOutbox = true, outbox = outboxAt(url()) } = {}) {
    const durable = DurableModule.forRoot({ ...engineOf(store), ...(hasOutbox && { outbox }) });
    const { app } = await boot({ imports: [durable], providers: [Mail] });
    const jobs = app.get(DurableJobs);
    const backlog = async () => (await jobs.health()).outboxBacklog;
    return { mail: app.get(Mail), jobs, backlog };
  }

  async function orderAndDie(diesAfter: 'commit' | 'delivery', cancels?: string) {
    const plan = JSON.stringify({ url: url(), store: at(server()), diesAfter, cancels });
    const child = spawn(process.execPath, [PROCESS, plan], { stdio: 'inherit' });
    cleanUps.push(() => child.kill());
    expect(await once(child, 'exit')).toEqual([null, 'SIGKILL']);
  }

  it('runs the jobs of a commit, and none of a rollback', async () => {
    const { mail } = await start();
    const rolledBack = trackTransaction(orm.begin, async () => {
      await mail.send('never');
      throw new Error('no');
    });
    await expect(rolledBack).rejects.toThrow('no');
    await trackTransaction(orm.begin, () => void mail.send('receipt'));
    await until(() => sent.length > 0);
    expect(sent).toEqual(['receipt']);
  });

  it('names both cures if there is no outbox', async () => {
    const { mail } = await start({ hasOutbox: false });
    const order = trackTransaction(orm.begin, () => mail.send('never'));
    await expect(order).rejects.toThrow(/outbox.*after-commit/s);
  });

  it('loses no job to a kill just after the commit', async () => {
    await orderAndDie('commit');
    await start();
    await until(() => sent.length > 0);
    expect(sent).toEqual(['receipt']);
  });

  it('loses no control to a kill just after the commit', async () => {
    const before = await start({ hasOutbox: false });
    const { id } = await enqueued(withJobOptions(before.mail, { delay: '1d' }).send('reminder'));
    await orderAndDie('commit', id);
    const { jobs } = await start();
    expect(await jobs.finished(id)).toMatchObject({ state: 'cancelled' });
    await until(() => sent.length > 0);
  });

  it('reads, controls and stores jobs while the outbox is down', async () => {
    const proxy = await proxyTo(url());
    const own = pool && mysql.createPool(proxy.url);
    cleanUps.push(
      () => own?.end().catch(() => {}),
      () => proxy.close(),
    );
    const { mail, jobs } = await start({ outbox: outboxAt(proxy.url, own) });
    proxy.cut();
    const keyed = withJobOptions(mail, { dedupeKey: 'one', delay: '1d' });
    const { id } = await enqueued(keyed.send('later'));
    expect(await jobs.get(id)).toMatchObject({ state: 'delayed' });
    expect((await jobs.list({ state: 'delayed' })).items).toMatchObject([{ id }]);
    expect(await jobs.cancel(id)).toBe(true);
    expect(await jobs.finished(id)).toMatchObject({ state: 'cancelled' });
  });

  describe('on a store of its own', () => {
    let schema: string;
    beforeEach(() => void (schema = `test_${randomUUID().slice(0, 8)}`));
    const store = () => ({
      ...engineOf({ ...at(server()), ...(at === bullmq.at && { prefix: `${prefix}-${schema}` }) }),
      schema,
      outbox: outboxAt(url()),
    });
    describeControlsInTransactions(starterFor(store), () => orm);
  });

  it('runs a job once though its relay was killed before it deleted the row', async () => {
    await orderAndDie('delivery');
    await start({ hasOutbox: false });
    await until(() => sent.length > 0);
    const table = pool ? 'nestjs_async_outbox' : 'nestjs_async.outbox';
    expect(await orm.query(`SELECT seq FROM ${table}`)).toHaveLength(1);

    const { mail, backlog } = await start();
    await until(async () => (await backlog()) === 0);
    await mail.send('later');
    await until(() => sent.includes('later'));
    expect(sent).toEqual(['receipt', 'later']);
  });

  it('commits while the engine is down, shows the backlog, and catches up', async () => {
    const proxy = await proxyTo(server());
    cleanUps.push(() => proxy.close());
    const { mail, backlog } = await start({ store: at(proxy.url) });
    proxy.cut();
    for (const subject of ['a', 'b', 'c'])
      await trackTransaction(orm.begin, () => mail.send(subject));
    expect(await backlog()).toBe(3);

    proxy.mend();
    await until(() => sent.length === 3);
    expect(sent.sort()).toEqual(['a', 'b', 'c']);
  });
});
