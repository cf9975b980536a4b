import { afterAll, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Async } from 'nestjs-async';
import { Durable, DurableJobs, DurableModule } from 'nestjs-async/durable';
import {
  NoTransactionError,
  trackTransactionsOf,
  withTypeOrmTransactionEvents,
} from 'nestjs-async/transactions';
import { DataSource, EntitySchema, type Repository } from 'typeorm';
import {
  addTransactionalDataSource,
  deleteDataSourceByName,
  initializeTransactionalContext,
  IsolationLevel,
  Propagation,
  runInTransaction,
  runOnTransactionCommit,
  StorageDriver,
  Transactional,
} from 'typeorm-transactional';
import { storage } from 'typeorm-transactional/dist/storage/index.js';
import { boot, latch } from '@nestjs-async/test-support';
import { usePostgres } from '@nestjs-async/test-support/databases';
import { boom, bootShop, ignore, savedOrders } from '@nestjs-async/test-support/shop';
import { provide } from './contract-suite.js';

const Order = new EntitySchema<{ id: number }>({
  name: 'orders',
  columns: { id: { type: 'int', primary: true } },
});

const url = usePostgres();
let source: DataSource;
let orders: Repository<{ id: number }>;

@Injectable()
class Audit {
  @Async()
  @Transactional()
  async record(id: number) {
    await orders.insert({ id });
  }
}

@Injectable()
class Mailer {
  @Durable()
  async send(_id: number) {}
}

const add = () => addTransactionalDataSource(source);
const addWithLine = () => withTypeOrmTransactionEvents(add());

const SET_UPS: Record<string, () => Promise<unknown>> = {
  'a provider': () => provide(add()),
  'a provider that is added later': () => provide(source).then(add),
  withTypeOrmTransactionEvents: addWithLine,
  'that, after trackTransactionsOf': () => (trackTransactionsOf(source), addWithLine()),
  'that, before trackTransactionsOf': () => addWithLine().then(trackTransactionsOf),
};

const CASES = [StorageDriver.AUTO, StorageDriver.CLS_HOOKED].flatMap((driver) =>
  Object.keys(SET_UPS).map((setUp) => ({ driver, setUp })),
);

async function shop() {
  const booted = await bootShop({ providers: [Audit] });
  const place = async (id: number) => {
    await orders.insert({ id });
    booted.announce(id);
  };
  return { ...booted, place, saved: () => savedOrders({ query: (text) => source.query(text) }) };
}

describe.each(CASES)('$driver, $setUp', ({ driver, setUp }) => {
  beforeAll(async () => {
    // The library keeps its first driver.
    Object.assign(storage, { driver: undefined });
    initializeTransactionalContext({ storageDriver: driver });
    source = new DataSource({ type: 'postgres', url: url(), entities: [Order], poolSize: 4 });
    await SET_UPS[setUp]!();
    orders = (await source.initialize()).getRepository(Order);
  });
  beforeEach(() => orders.clear());
  afterAll(() => (deleteDataSourceByName('default'), source.destroy()));

  it('waits for the outermost commit, and keeps the isolation level', async () => {
    const { witness, place } = await shop();
    const work = async () => {
      await runInTransaction(() => place(1));
      expect(witness.heard).toEqual([]);
      return source.query('SHOW transaction_isolation');
    };
    const level = await runInTransaction(work, { isolationLevel: IsolationLevel.SERIALIZABLE });
    expect(level).toEqual([{ transaction_isolation: 'serializable' }]);
    expect(witness.heard).toEqual(['before-commit 1', 'after-commit 1', 'after-completion 1']);
  });

  it("puts a before-commit listener's repository in the transaction, and no later one's", async () => {
    const { witness, place, saved } = await shop();
    witness.on['before-commit'] = async () => {
      await orders.insert({ id: 2 });
      throw boom;
    };
    witness.on['after-rollback'] = () => orders.insert({ id: 3 });
    await expect(runInTransaction(() => place(1))).rejects.toBe(boom);
    expect(await saved()).toEqual([3]);
  });

  it('keeps REQUIRES_NEW, its listeners and tasks apart from the transaction around them', async () => {
    const { app, witness, place, saved } = await shop();
    witness.on['after-commit'] = () => orders.insert({ id: 3 });
    const placing = runInTransaction(async () => {
      await runInTransaction(() => place(2), { propagation: Propagation.REQUIRES_NEW });
      await app.get(Audit).record(4);
      await place(1);
      throw boom;
    });
    await expect(placing).rejects.toBe(boom);
    expect(witness.idsAt('after-commit')).toEqual([2]);
    expect(witness.idsAt('after-rollback')).toEqual([1]);
    expect(await saved()).toEqual([2, 3, 4]);
  });

  it('knows no transaction under NOT_SUPPORTED', async () => {
    const { witness, place } = await shop();
    await runInTransaction(async () => {
      const placing = runInTransaction(() => place(1), { propagation: Propagation.NOT_SUPPORTED });
      await expect(placing).rejects.toBeInstanceOf(NoTransactionError);
      await place(2);
    });
    expect(witness.idsAt('after-commit')).toEqual([2]);
  });

  it('keeps each of many tasks out of every transaction, with no module but AsyncModule', async () => {
    const { app } = await boot({ providers: [Audit] });
    const ids = Array.from({ length: 40 }, (_, id) => id);
    for (const id of ids) {
      const placing = runInTransaction(async () => {
        await app.get(Audit).record(id);
        await orders.insert({ id: 100 });
        throw boom;
      });
      await expect(placing).rejects.toBe(boom);
    }
    expect(await savedOrders({ query: (text) => source.query(text) })).toEqual(ids);
  });

  it('keeps a job with its row under NOT_SUPPORTED', async () => {
    const imports = [DurableModule.forRoot({ database: url(), workers: false })];
    const { app } = await boot({ imports, providers: [Mailer] });
    const place = (id: number) => orders.insert({ id }).then(() => app.get(Mailer).send(id));
    const placing = runInTransaction(async () => {
      await place(1);
      await runInTransaction(() => place(2), { propagation: Propagation.NOT_SUPPORTED });
      await place(3);
      throw boom;
    });
    await expect(placing).rejects.toBe(boom);
    const { items } = await app.get(DurableJobs).list({ state: 'waiting', withArguments: true });
    for (const { id } of items) await app.get(DurableJobs).cancel(id);
    expect([items.map(({ args }) => args), await orders.find()]).toEqual([[[2]], [{ id: 2 }]]);
  });

  it("leaves the library's commit hooks outside of the transaction", async () => {
    const { place } = await shop();
    const runner = await new Promise((resolve) => {
      void runInTransaction(async () => {
        runOnTransactionCommit(() => resolve(source.manager.queryRunner));
        await place(1);
      });
    });
    expect(runner).toBeUndefined();
  });

  it('adds no error to a transaction with no job or event, unless asked', async () => {
    const insert = () => orders.insert({ id: 1 }).then(ignore, ignore);
    const outcome = await runInTransaction(() => insert().then(insert)).catch(() => 'refused');
    expect(outcome).toBe(setUp.startsWith('a provider') ? undefined : 'refused');
  });

  it('takes a swallowed SQL error for a rollback', async () => {
    const { witness, place } = await shop();
    const placing = runInTransaction(() => place(1).then(() => place(1).catch(ignore)));
    await expect(placing).rejects.toThrow('cannot commit');
    expect(witness.idsAt('after-commit')).toEqual([]);
  });

  it('lets a late event follow the outcome', async () => {
    const { witness, announce, idle } = await shop();
    const { opened, open } = latch();
    const { stray } = await runInTransaction(async () => ({
      stray: opened.then(() => announce(1)),
    }));
    open();
    await stray;
    await idle();
    expect(witness.idsAt('after-commit')).toEqual([1]);
  });

  it("also tracks the data source's own transaction()", async () => {
    const { witness, announce } = await shop();
    await source.transaction(async () => announce(1));
    expect(witness.idsAt('after-commit')).toEqual([1]);
  });

  it('refuses a data source that was not added', async () => {
    await expect(withTypeOrmTransactionEvents(source, 'other')).rejects.toThrow(
      /'other'.*addTransactionalDataSource/,
    );
  });
});
