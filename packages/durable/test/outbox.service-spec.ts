import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import {
  afterAll,
  afterEach,
  beforeAll,
  beforeEach,
  describe,
  expect,
  it,
  jest,
} from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Redis } from 'ioredis';
import mysql from 'mysql2/promise';
import { boot, latch, proxyTo, REDIS_URL, until } from '@nestjs-async/test-support';
import { useMariaDb, usePostgres } from '@nestjs-async/test-support/databases';
import { starterFor } from '@nestjs-async/test-support/durable-behaviour/start';
import { describeControlsInTransactions } from '@nestjs-async/test-support/durable-behaviour/transactions';
import { openTypeOrm, type Orm } from '@nestjs-async/test-support/orms';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { Durable, DurableJobs, DurableModule } from 'nestjs-async/durable';
import { enqueued, mysqlOutbox, postgresOutbox, withJobOptions } from 'nestjs-async/durable';
import { trackTransaction } from 'nestjs-async/transactions';
import { Approved, Hooks, Money, Payments } from './stored-payments.js';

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

let onTestEnd: (() => unknown) | undefined;
afterEach(async () => {
  sent = [];
  await onTestEnd?.();
  onTestEnd = undefined;
});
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

  async function start({
    store = at(server()),
    hasOutbox = true,
    outbox = outboxAt(url()),
    providers = [],
  } = {}) {
    const durable = DurableModule.forRoot({ ...engineOf(store), ...(hasOutbox && { outbox }) });
    const { app } = await boot({ imports: [durable], providers: [Mail, ...providers] });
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

  it('costs the transaction one statement for its jobs and controls', async () => {
    const own = await openTypeOrm(url());
    onTestEnd = () => own.close();
    const { mail, jobs } = await start({ providers: [{ provide: 'ORM', useValue: own.client }] });
    const { id } = await enqueued(withJobOptions(mail, { delay: '1d' }).send('reminder'));
    let statements;
    await own.begin(async ({ queryRunner }) => {
      statements = jest.spyOn(queryRunner, 'query').mock.calls;
      await Promise.all([mail.send('receipt'), jobs.cancel(id), mail.send('invoice')]);
    });
    const texts = statements.map(([text]) => text);
    // With two PostgreSQL databases to choose from, it has to ask which one this is.
    const question =
      url === postgres && at === inPostgres.at ? [expect.stringMatching(/^SELECT/)] : [];
    expect(texts).toEqual([...question, expect.stringContaining('INSERT INTO'), 'COMMIT']);
    await until(() => sent.length === 2);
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

    async function startWithRowsOf(format: number) {
      const options = { classes: [Money, Approved], workers: false };
      const hasHooks = at === inPostgres.at;
      const started = await starterFor(store)(
        {},
        options,
        hasHooks ? [Payments, Hooks] : [Payments],
      );
      const file = readFileSync(new URL(`outbox-rows-v${format}.txt`, import.meta.url), 'utf8');
      for (const row of file.split('\n').filter((line) => line.startsWith('{'))) {
        if (!hasHooks && row.includes('Payments.hook')) continue;
        const hex = Buffer.from(row).toString('hex');
        await orm.query(
          pool
            ? `INSERT INTO ${schema}_outbox (job, size, written_at) VALUES (x'${hex}', ${row.length}, UTC_TIMESTAMP(3))`
            : `INSERT INTO ${schema}.outbox (job) VALUES (convert_from(decode('${hex}', 'hex'), 'UTF8'))`,
        );
      }
      const payments = started.app.get(Payments);
      // Today's keys are those that were stored.
      await Promise.all([payments.charge('waiting'), payments.index('newer')]);
      const hooks = hasHooks ? started.app.get(Hooks) : undefined;
      await hooks?.hook(3);
      await started.advance('2h');
      if (hooks) expect(hooks.runs).toEqual([1, 2, 3]);
      expect([started.uncaught, (await started.jobs.health()).outboxBacklog]).toEqual([[], 0]);
      return { ...started, charges: payments.charges.sort(), others: payments.others.sort() };
    }

    const waiting = ['waiting', 1, { at: new Date(0), price: new Money(150) }];

    it('finishes the rows of format 2', async () => {
      const { charges, others } = await startWithRowsOf(2);
      expect(charges).toStrictEqual([['again', 1], waiting]);
      expect(others).toEqual(['Zoë', 'newer']);
    });

    it('finishes the rows of format 3', async () => {
      const { charges, others, jobs, schedules } = await startWithRowsOf(3);
      expect(charges).toStrictEqual([waiting]);
      expect(others.filter((each) => each !== 'acme')).toEqual(['Zoë', 'newer', 'promoted']);
      expect(await jobs.get('void')).toMatchObject({ state: 'cancelled' });
      expect(await jobs.get('checkout:7')).toMatchObject({
        result: 'reserved again, approved by ann',
      });
      expect((await schedules.list({ tag: 'tenant:acme' })).items).toMatchObject([
        { key: 'report:acme', cron: '0 9 * * *', zone: 'Asia/Seoul', isPaused: true },
      ]);
    });

    /** Its relay takes no row between `hold` and `release`, as if it were busy with thousands. */
    async function startWithSlowRelay(method) {
      const real = outboxAt(url());
      let gate: ReturnType<typeof latch> | undefined;
      const asked = [];
      const open = async (name) => {
        const table = await real.open(name);
        const [take, mentions] = [table.take.bind(table), table.mentions.bind(table)];
        table.take = async (...args) => (await gate?.opened, take(...args));
        table.mentions = (texts) => mentions(texts).then((answer) => (asked.push(answer), answer));
        return table;
      };
      const started = await starterFor(store)(
        method,
        { outbox: { ...real, open }, workers: false },
        [Mail],
      );
      return { ...started, asked, hold: () => (gate = latch()), release: () => gate.open() };
    }

    it('lets actions and filters pass the rows of other jobs', async () => {
      const { app, add, jobs, hold, release } = await startWithSlowRelay({
        delay: '1d',
        dedupeKey: (key) => key,
      });
      const [first, second] = [await add(1), await add(2), await add(3)];
      hold();
      try {
        await trackTransaction(orm.begin, () => app.get(Mail).send('bulk'));
        expect([
          await jobs.count({ queue: 'work' }),
          (await jobs.list({ name: 'Work.run' })).items.length,
          await jobs.count({ state: 'dead' }),
          await jobs.retryAll(),
          await jobs.promote(first),
          await jobs.delete(second),
          await jobs.cancelAll({ name: 'Work.run', state: 'delayed' }),
          await trackTransaction(orm.begin, () => jobs.cancel(first)),
        ]).toEqual([3, 3, 0, 0, true, true, 1, true]);
      } finally {
        release();
      }
      expect(await jobs.count({ queue: 'mail' })).toBe(1);
    });

    it('holds an action back behind a row with the key of its job', async () => {
      const { add, jobs, asked, hold, release } = await startWithSlowRelay({
        dedupeKey: () => 'one',
      });
      const id = await add();
      hold();
      await trackTransaction(orm.begin, () => add());
      const cancelled = jobs.cancel(id);
      await until(() => asked.includes(true), 10_000).finally(release);
      expect([await cancelled, await jobs.count({ state: 'waiting' })]).toEqual([true, 0]);
    });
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
