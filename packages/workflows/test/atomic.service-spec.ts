import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Retryable } from 'nestjs-async';
import { bullmqEngine } from 'nestjs-async/bullmq';
import {
  currentTransaction,
  trackTransaction,
  trackTransactionsOf,
} from 'nestjs-async/transactions';
import { Step } from 'nestjs-async/workflows';
import { createDatabase, latch, REDIS_URL } from '@nestjs-async/test-support';
import { usePostgres } from '@nestjs-async/test-support/databases';
import { openPg, POSTGRES_ORMS } from '@nestjs-async/test-support/orms';
import { bootWorkflows, fail, Refused } from './support.js';

const url = usePostgres();

@Injectable()
class Ledger {
  readonly undone = [];
  work: () => Promise<unknown>;

  @Step({ atomic: true, undo: 'reverse' })
  @Retryable({ maxAttempts: 3, backoff: 0, noRetryFor: [Refused] })
  book(): Promise<unknown> {
    return this.work();
  }

  reverse(result: unknown) {
    this.undone.push(result);
  }
}

function using(open, isPool?: boolean) {
  let orm;
  beforeAll(async () => {
    orm = await open(url());
    if (!isPool) trackTransactionsOf(orm.client);
    await orm.query('CREATE TABLE IF NOT EXISTS bookings (id int)');
  });
  afterAll(() => orm.close());

  return async (extras = {}) => {
    await orm.query('DELETE FROM bookings');
    const booted = await bootWorkflows({ database: url() }, { providers: [Ledger], ...extras });
    const inTransaction = (work) => (isPool ? trackTransaction(orm.begin, work) : orm.begin(work));
    /** Inserts a row, and then runs `rest` in the same transaction. */
    const book = (rest: () => unknown = () => new Date(7)) =>
      inTransaction(async (handle) => {
        await orm.query('INSERT INTO bookings VALUES (1)', handle);
        return rest();
      });
    const count = async () => (await orm.query('SELECT id FROM bookings')).length;
    const ledger = booted.app.get(Ledger);
    ledger.work = book;
    return { ...booted, orm, ledger, book, count };
  };
}

describe.each(POSTGRES_ORMS)('with $name', ({ open, isPool }) => {
  const start = using(open, isPool);

  it('happens once, with its jobs, through a rollback and a crash after the commit', async () => {
    const { finish, ledger, book, count, crashAt, children } = await start();
    let attempts = 0;
    ledger.work = () =>
      book(async () => {
        await children.work('receipt');
        return ++attempts === 1 ? fail(new Error('Deadlock.')) : new Date(7);
      });
    crashAt((_, entries) =>
      entries.some(({ data }) => data.includes('"outcome"')) && attempts++ === 2
        ? 'before'
        : undefined,
    );
    const job = await finish(() => ledger.book(), '2s');

    expect(job.attempts.map(({ outcome }) => outcome)).toEqual(['interrupted', 'completed']);
    expect([job.result, await count(), children.log]).toEqual([new Date(7), 1, ['receipt']]);
  });

  it('rolls back if its result cannot be stored, and goes on after the cure', async () => {
    class UpdateResult {}
    const { finish, ledger, book, count, jobs, run } = await start();
    ledger.work = () => book(() => new UpdateResult());
    const { id, state } = await finish(() => ledger.book());
    expect([state, await count()]).toEqual(['dead', 0]);

    ledger.work = () => book(() => 7);
    await jobs.retry(id);
    await run();
    expect([(await jobs.get(id)).result, await count()]).toEqual([7, 1]);
  });
});

describe('an atomic step', () => {
  const start = using(openPg, true);

  it('rolls back in a worker that has lost the job', async () => {
    const [first, second] = [await start(), await start({ keepsJobs: true })];
    const [reached, gate] = [latch(), latch()];
    first.ledger.work = () => first.book(() => (reached.open(), gate.opened));
    second.flows.body = () => second.ledger.book();
    const id = await first.start(() => first.ledger.book());
    const running = first.run();
    await reached.opened;
    await second.engine.worker.evict((await first.jobs.workers())[0].id, 0);
    await second.run();
    gate.open();
    await running;
    expect([(await first.jobs.get(id)).result, await first.count()]).toEqual([new Date(7), 1]);
  });

  it('is not repeated when the answer to its COMMIT is lost', async () => {
    const { finish, ledger, orm, count } = await start();
    ledger.work = () =>
      trackTransaction(
        (run) => orm.begin(run).then(() => fail(new Error('Connection lost.'))),
        (client) => client.query('INSERT INTO bookings VALUES (1)').then(() => 'booked'),
      );
    expect([(await finish(() => ledger.book())).result, await count()]).toEqual(['booked', 1]);
  });

  it('is repeated when its COMMIT has failed', async () => {
    const { finish, ledger, book, count } = await start();
    const failLast = () =>
      currentTransaction().beforeCommit(() =>
        currentTransaction().beforeCommit(() => fail(new Error('No.'))),
      );
    let attempts = 0;
    ledger.work = () => book(() => (++attempts === 1 && failLast(), attempts));
    expect([(await finish(() => ledger.book())).result, await count()]).toEqual([2, 1]);
  });

  it('is undone only if it has committed', async () => {
    const { finish, ledger, book, count } = await start();
    let calls = 0;
    ledger.work = () => book(() => (++calls === 1 ? 'first' : fail(new Refused())));
    await finish(async () => [await ledger.book(), await ledger.book()]);
    expect([ledger.undone, await count()]).toEqual([['first'], 1]);
  });

  it.each([
    ['no known transaction', 0, () => async () => 'nothing'],
    ['a second transaction', 1, (book) => () => book().then(() => book())],
    ['returns something else', 1, (book) => () => book().then(() => 'other')],
    ['cannot be stored', 0, (book) => () => book(() => () => {})],
  ])('is a dead letter at once that says: %s', async (message, rows, workOf) => {
    const { finish, ledger, book, count, jobs } = await start();
    ledger.work = workOf(book);
    const { id, error } = await finish(() => ledger.book());
    expect(error.message).toContain(message);
    expect([await count(), (await jobs.steps(id))[0].attempts]).toEqual([rows, 1]);
  });

  it('rolls back on another database', async () => {
    const { finish, ledger } = await start();
    const database = await createDatabase();
    const orm = await openPg(database.url);
    try {
      ledger.work = () =>
        trackTransaction(orm.begin, (client) => client.query('CREATE TABLE made ()').then(() => 1));
      expect((await finish(() => ledger.book())).error.message).toContain(
        'not on the database of DurableModule',
      );
      expect(await orm.query("SELECT to_regclass('made') AS made")).toEqual([{ made: null }]);
    } finally {
      await orm.close();
      await database.drop();
    }
  });

  it('fails the boot on Redis', async () => {
    const real = bullmqEngine({
      connection: REDIS_URL,
      prefix: `nestjs-async-test-${randomUUID()}`,
    });
    let opened;
    const engine = { open: async (context) => (opened = await real.open(context)) };
    await expect(bootWorkflows({ engine }, { providers: [Ledger] })).rejects.toThrow(
      'Ledger.book is atomic, which needs',
    );
    await opened.close();
  });
});
