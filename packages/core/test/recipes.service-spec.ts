import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import { createDatabase, until } from '@nestjs-async/test-support';
import { loadExample } from '@nestjs-async/test-support/load-example';
import { Injectable } from '@nestjs/common';
import { EventEmitter2 } from '@nestjs/event-emitter';
import { Test } from '@nestjs/testing';
import { currentTask } from 'nestjs-async';
import { actionStep, BatchJob, JobLauncher } from 'nestjs-async/batch';
import { Durable } from 'nestjs-async/durable';
import { Scheduled, Scheduler } from 'nestjs-async/scheduling';
import { settled } from 'nestjs-async/testing';
import { TransactionalEventListener } from 'nestjs-async/transactions';
import pg from 'pg';

let database: Awaited<ReturnType<typeof createDatabase>>;
beforeEach(async () => void (database = await createDatabase()));
afterEach(() => database.drop());

@Injectable()
class Shop {
  readonly done: string[] = [];

  @Durable()
  async charge(id: number) {
    this.done.push(`charge ${id}`);
  }

  @TransactionalEventListener('order.placed')
  announce(id: number) {
    this.done.push(`announce ${id}`);
  }

  @Scheduled({ name: 'sweep', cron: '@yearly' })
  sweep() {
    return currentTask()?.fencingToken;
  }
}

@BatchJob('close')
class CloseDay {
  steps() {
    return [actionStep({ name: 'close', action: (tx) => tx.query('SELECT 1') })];
  }
}

it('runs jobs, listeners, locks and batches with the one-pool recipe, and closes cleanly', async () => {
  const { BackgroundModule, Database } = await loadExample(
    'docs/start/one-pool.md',
    'Recipe: everything on one pool',
    { process: { env: { DATABASE_URL: database.url } } },
  );
  const app = await Test.createTestingModule({
    imports: [BackgroundModule],
    providers: [Shop, CloseDay],
  }).compile();
  const complain = jest.fn();
  app.useLogger({ log() {}, warn: complain, error: complain });
  await app.init();
  try {
    const place = (id: number, { commits }: { commits: boolean }) =>
      app.get(Database).orm.transaction(async () => {
        await app.get(Shop).charge(id);
        app.get(EventEmitter2).emit('order.placed', id);
        if (!commits) throw new Error('Rolled back.');
      });
    await place(1, { commits: true });
    await expect(place(2, { commits: false })).rejects.toThrow('Rolled back.');
    await settled(app, { timeout: '30s' });

    expect(app.get(Shop).done.toSorted()).toEqual(['announce 1', 'charge 1']);
    expect(await app.get(Scheduler).runNow('sweep')).toBeGreaterThan(0);
    expect(await app.get(JobLauncher).run('close', {})).toMatchObject({ status: 'completed' });
  } finally {
    await app.close();
  }

  const client = new pg.Client(database.url);
  await client.connect();
  const sessions = `SELECT FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'`;
  await until(async () => (await client.query(sessions)).rowCount === 1).finally(() =>
    client.end(),
  );
  expect(complain.mock.calls).toEqual([]);
});
