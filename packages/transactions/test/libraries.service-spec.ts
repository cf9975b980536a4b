// What is particular to one library. The contract suite has what they share.
import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import { EntitySchema, RequestContext, TransactionPropagation } from '@mikro-orm/core';
import { Inject, Injectable } from '@nestjs/common';
import { SequelizeModule } from '@nestjs/sequelize';
import { TypeOrmModule } from '@nestjs/typeorm';
import { Durable, DurableJobs, DurableModule } from 'nestjs-async/durable';
import {
  currentTransaction,
  NoTransactionError,
  trackTransaction,
  trackTransactionsOf,
  withinTransaction,
} from 'nestjs-async/transactions';
import { Sequelize } from 'sequelize-typescript';
import { DataSource, EntityManager, EntitySchema as TypeOrmSchema } from 'typeorm';
import { boot, closeAfterTest } from '@nestjs-async/test-support';
import { useMariaDb, usePostgres } from '@nestjs-async/test-support/databases';
import * as orms from '@nestjs-async/test-support/orms';
import { boom, bootShop, ignore, insertOrder, savedOrders } from '@nestjs-async/test-support/shop';
import { prepareDeadlock } from './deadlock.js';

const url = usePostgres();
const mariaDbUrl = useMariaDb();

beforeEach(async () => {
  for (const orm of [await orms.openPg(url()), await orms.openMysql2(mariaDbUrl())]) {
    await orm.query('DELETE FROM orders').finally(orm.close);
  }
});

async function shop(opening: Promise<orms.Orm>, { isTracked = true } = {}) {
  const orm = closeAfterTest(await opening);
  const booted = await bootShop();
  const place = async (id: number, tx: unknown) => {
    await orm.query(insertOrder(id), tx);
    booted.announce(id);
  };
  const outcome = async () => ({
    saved: await savedOrders(orm),
    committed: booted.witness.idsAt('after-commit'),
    rolledBack: booted.witness.idsAt('after-rollback'),
  });
  return {
    ...booted,
    orm,
    db: isTracked ? trackTransactionsOf(orm.client) : orm.client,
    place,
    outcome,
  };
}

const kept = (...ids: number[]) => ({ saved: ids, committed: ids, rolledBack: [] });
const undone = (...ids: number[]) => ({ saved: [], committed: [], rolledBack: ids });

it.each(orms.POSTGRES_ORMS.filter(({ isPool }) => !isPool))(
  '$name: another instance stays untracked',
  async ({ open }) => {
    trackTransactionsOf(closeAfterTest(await open(url())).client);
    const other = closeAfterTest(await open(url()));
    expect(await other.begin(async () => currentTransaction() ?? 'unknown')).toBe('unknown');
  },
);

it.each(
  orms.POSTGRES_ORMS.filter(({ name }) =>
    /^(TypeORM|Prisma|Drizzle|Knex|Sequelize|MikroORM)$/.test(name),
  ),
)('$name: a savepoint of an unknown transaction is refused', async ({ open }) => {
  const orm = closeAfterTest(await open(url()));
  const nesting = orm.begin((tx) => trackTransaction(orm.savepoint(tx), ignore));
  await expect(nesting).rejects.toThrow(/savepoint.*not known.*trackTransactionsOf/);
});

it('pg: asks the server only if a statement has failed or is under way', async () => {
  const { orm, place, outcome } = await shop(orms.openPg(url()), { isTracked: false });
  const sent = await trackTransaction(orm.begin, async (tx) => {
    await place(1, tx);
    return jest.spyOn(tx, 'query');
  });
  expect(sent.mock.calls).toEqual([['COMMIT']]);
  sent.mockRestore();
  const placing = trackTransaction(orm.begin, async (tx) => {
    await place(2, tx);
    void tx.query('SELECT 1 / 0').catch(ignore);
  });
  await expect(placing).rejects.toThrow('cannot commit');
  expect(await outcome()).toEqual({ ...kept(1), rolledBack: [2] });
});

describe('a job from a hook', () => {
  @Injectable()
  class Mailer {
    @Durable()
    async send(_text: string) {}
  }

  let schemas = 0;

  async function mailing(opening: Promise<orms.Orm>) {
    const orm = closeAfterTest(await opening);
    const options = { database: url(), schema: `hooks_${++schemas}`, workers: false } as const;
    const { app } = await boot({
      imports: [DurableModule.forRoot(options)],
      providers: [Mailer, { provide: 'orm', useValue: orm.client }],
    });
    const send = (text: string) => app.get(Mailer).send(text);
    const sent = async () =>
      (await app.get(DurableJobs).list({ withArguments: true })).items.map(({ args }) => args![0]);
    return { orm, send, sent };
  }

  const subscribe = {
    TypeORM: (db, subscriber: object) => db.subscribers.push(subscriber),
    MikroORM: (db, subscriber: object) => db.em.getEventManager().registerSubscriber(subscriber),
  };

  describe.each(['TypeORM', 'MikroORM'] as const)('of %s', (name) => {
    it.each([
      ['beforeTransactionCommit', 'commit'],
      ['afterTransactionCommit', 'commit'],
      ['beforeTransactionRollback', 'rollback'],
      ['afterTransactionRollback', 'rollback'],
    ] as const)('is stored at once in %s, also inside withinTransaction', async (hook, end) => {
      const { orm, send, sent } = await mailing(
        orms[name === 'TypeORM' ? 'openTypeOrm' : 'openMikroOrm'](url()),
      );
      subscribe[name](orm.client, { [hook]: () => send(hook) });
      const tx = await orm.beginManually!();
      await withinTransaction(tx.handle, tx[end]);
      expect(await sent()).toEqual([hook]);
    });
  });

  it.each(['commit', 'rollback'] as const)(
    "at the %s of TypeORM's savepoint follows the transaction around it",
    async (end) => {
      const { orm, send, sent } = await mailing(orms.openTypeOrm(url()));
      const hook = ({ queryRunner }) => queryRunner.isTransactionActive && send('savepoint');
      subscribe.TypeORM(orm.client, {
        afterTransactionCommit: hook,
        afterTransactionRollback: hook,
      });
      await orm.begin(async ({ queryRunner }) => {
        await queryRunner.startTransaction();
        await queryRunner[`${end}Transaction`]();
        expect(await sent()).toEqual([]);
      });
      expect(await sent()).toEqual(['savepoint']);
    },
  );

  it("at the end of Sequelize's savepoint follows the transaction around it", async () => {
    const { orm, send, sent } = await mailing(orms.openSequelize(url()));
    await orm.begin(async (transaction) => {
      const savepoint = await orm.client.transaction({ transaction });
      savepoint.afterCommit(() => send('savepoint'));
      await withinTransaction(savepoint, () => savepoint.commit());
      expect(await sent()).toEqual([]);
    });
    expect(await sent()).toEqual(['savepoint']);
  });

  it("in MikroORM's onFlush follows a flush inside transactional()", async () => {
    const { orm, send, sent } = await mailing(orms.openMikroOrm(url()));
    await orm.query(insertOrder(1));
    subscribe.MikroORM(orm.client, { onFlush: () => send('onFlush') });
    const placing = orm.begin(async (em) => void em.create('Order', { id: 1, code: 2 }));
    await expect(placing).rejects.toThrow('duplicate key');
    expect(await sent()).toEqual([]);
  });
});

describe('TypeORM', () => {
  it('is tracked from the dataSourceFactory of TypeOrmModule, with one statement more', async () => {
    const Order = new TypeOrmSchema<{ id: number }>({
      name: 'orders',
      columns: { id: { type: 'int', primary: true } },
    });
    const statements: string[] = [];
    const logger = {
      log: ignore,
      logQuery: (text: string) => statements.push(text.split(' "')[0]!),
    };
    const typeOrm = TypeOrmModule.forRootAsync({
      useFactory: () => ({ type: 'postgres', url: url(), entities: [Order], logger }),
      dataSourceFactory: async (options) => trackTransactionsOf(new DataSource(options!)),
    });
    const { app, witness, announce } = await bootShop({ imports: [typeOrm] });
    const orders = app.get(DataSource).getRepository(Order);

    statements.length = 0;
    await trackTransaction(
      (run) => app.get(EntityManager).transaction('SERIALIZABLE', run),
      () => announce(1),
    );
    expect(statements).toEqual([
      'START TRANSACTION',
      'SET TRANSACTION ISOLATION LEVEL SERIALIZABLE',
      'SELECT 1',
      'COMMIT',
    ]);
    await orders.manager.transaction(async () => announce(2));
    expect(witness.idsAt('after-commit')).toEqual([1, 2]);

    // No code of the application runs in the transaction that save() opens by itself.
    statements.length = 0;
    await orders.save({ id: 1 });
    expect(statements).toEqual(['SELECT', 'START TRANSACTION', 'INSERT INTO', 'COMMIT']);
  });

  it('counts a commit whose subscriber fails afterwards', async () => {
    const { db, place, outcome } = await shop(orms.openTypeOrm(url()));
    db.subscribers.push({ afterTransactionCommit: () => Promise.reject(boom) });
    await expect(db.transaction((tx: unknown) => place(1, tx))).rejects.toBe(boom);
    expect(await outcome()).toEqual(kept(1));
  });

  it('follows one query runner through two transactions', async () => {
    const { db, place, outcome } = await shop(orms.openTypeOrm(url()));
    const runner = db.createQueryRunner();
    for (const id of [1, 2]) {
      await runner.startTransaction();
      await withinTransaction(runner, () => place(id, runner));
      await (id === 1 ? runner.rollbackTransaction() : runner.commitTransaction());
    }
    await runner.release();
    expect(await outcome()).toEqual({ ...kept(2), rolledBack: [1] });
  });
});

describe('Prisma', () => {
  it.each([6, 7] as const)(
    '%i: tracks clients that are extended later, and passes lists on',
    async (version) => {
      const { db, place, outcome } = await shop(orms.openPrisma(url(), version, true));
      const extended = db.$extends({ client: { $more: () => 'more' } });
      await extended.$transaction(async (tx) => {
        expect([tx.$shop(), tx.$more()]).toEqual(['open', 'more']);
        await place(1, tx);
      });
      expect(await extended.$transaction([extended.$queryRawUnsafe('SELECT 1 AS one')])).toEqual([
        [{ one: 1 }],
      ]);
      expect(await outcome()).toEqual(kept(1));
    },
  );

  it('finds a swallowed deadlock on a server that skips the comments of MariaDB', async () => {
    const { db, place, outcome } = await shop(orms.openPrisma(mariaDbUrl(), 7));
    const $queryRawUnsafe = ({ args: [text, ...values], query }) =>
      query([text.replace('/*M!', '/*'), ...values]);
    const asMysql = db.$extends({ query: { $queryRawUnsafe } });
    await asMysql.$transaction((tx: unknown) => place(1, tx));
    const deadlock = await prepareDeadlock(mariaDbUrl());
    const placing = asMysql.$transaction((tx) =>
      place(2, tx).then(() => deadlock((text) => tx.$executeRawUnsafe(text))),
    );
    await expect(placing).rejects.toThrow('already ended');
    expect(await outcome()).toEqual({ saved: [1, 100, 101], committed: [1], rolledBack: [2] });
  });
});

it('mysql2: finds a swallowed deadlock when autocommit is off', async () => {
  const { orm, place, outcome } = await shop(orms.openMysql2(mariaDbUrl()), { isTracked: false });
  const deadlock = await prepareDeadlock(mariaDbUrl());
  const placing = trackTransaction(orm.begin, async (tx) => {
    await tx.query('SET autocommit = 0');
    await place(1, tx);
    await deadlock((text) => tx.query(text));
    await place(2, tx);
  });
  await expect(placing).rejects.toThrow('already ended');
  expect(await outcome()).toEqual({ saved: [100, 101], committed: [], rolledBack: [1, 2] });
});

it('Kysely: tracks derived instances and builders', async () => {
  const { db, place, outcome } = await shop(orms.openKysely(url()));
  const strict = db.withSchema('public').transaction().setIsolationLevel('serializable');
  await strict.setAccessMode('read write').execute((trx: unknown) => place(1, trx));
  await db
    .connection()
    .execute((one) => one.transaction().execute((trx: unknown) => place(2, trx)));
  const trx = await db.startTransaction().setIsolationLevel('serializable').execute();
  const inner = await trx.withSchema('public').savepoint('left_open').execute();
  await withinTransaction(inner, () => place(3, inner));
  await inner.commit().execute();
  expect(await outcome()).toEqual(kept(1, 2, 3));
});

it.each(['$extendTables', '$omitTables', '$pickTables'])(
  'Kysely 0.29: tracks what %s gives',
  async (copy) => {
    const { db, place, outcome } = await shop(orms.openKysely(url(), undefined, '0.29'));
    const placing = db[copy]()
      .transaction()
      .execute((trx: unknown) => place(1, trx).then(() => Promise.reject(boom)));
    await placing.catch(ignore);
    const trx = (await db.startTransaction().execute())[copy]();
    await withinTransaction(trx, () => place(2, trx));
    await trx.commit().execute();
    expect(await outcome()).toEqual({ saved: [2], committed: [2], rolledBack: [1] });
  },
);

describe.each([true, false])('Knex, tracked: %s', (isTracked) => {
  async function knexShop() {
    const booted = await shop(orms.openKnex(url()), { isTracked });
    const { begin } = booted.orm;
    const transaction = (work: (trx: unknown) => unknown) =>
      isTracked ? begin(work) : trackTransaction(begin, work);
    return { ...booted, transaction };
  }

  it.each([true, false])('takes trx.rollback() for a rollback, awaited: %s', async (isAwaited) => {
    const { transaction, place, outcome, witness } = await knexShop();
    await transaction(async (trx) => {
      await place(1, trx);
      const rollingBack = trx.rollback();
      if (isAwaited) await rollingBack;
    });
    expect(await outcome()).toEqual(undone(1));
    expect(witness.idsAt('before-commit')).toEqual([]);
  });

  it('takes trx.commit() for a commit, and trx.rollback() in a savepoint for its end', async () => {
    const { transaction, place, outcome, witness } = await knexShop();
    await transaction(async (trx) => {
      await trx.transaction((inner) => place(2, inner).then(() => inner.rollback()));
      await place(1, trx);
      await trx.commit();
    });
    expect(await outcome()).toEqual({ ...kept(1), rolledBack: [2] });
    expect(witness.idsAt('before-commit')).toEqual([1]);
  });
});

it('Knex: waits for a callback that returns no promise, and tracks providers and clones', async () => {
  const { db, place, outcome } = await shop(orms.openKnex(url()));
  await db.transaction((trx) => void place(1, trx).then(trx.commit, trx.rollback));
  await db.withUserParams({}).transaction((trx: unknown) => place(2, trx));
  const trx = await db.transactionProvider()();
  await withinTransaction(trx, () => place(3, trx));
  await trx.commit();
  expect(await outcome()).toEqual(kept(1, 2, 3));
});

describe('Sequelize', () => {
  it('is tracked from a provider beside SequelizeModule, and knows its time zone', async () => {
    @Injectable()
    class Tracking {
      constructor(@Inject(Sequelize) sequelize: Sequelize) {
        trackTransactionsOf(sequelize);
      }
    }
    const imports = [
      SequelizeModule.forRoot({
        dialect: 'postgres',
        uri: url(),
        timezone: 'America/St_Johns',
        logging: false,
      }),
    ];
    const { app } = await bootShop({ imports, providers: [Tracking] });
    const offsets = await app
      .get(Sequelize)
      .transaction(async () =>
        ['2026-01-15', '2026-07-15'].map((day) => currentTransaction()!.utcOffset(new Date(day))),
      );
    expect(offsets).toEqual([-210, -150]);
  });

  it('counts a commit whose afterCommit hook fails', async () => {
    const { db, place, outcome } = await shop(orms.openSequelize(url()));
    const placing = db.transaction(
      (tx) => (tx.afterCommit(() => Promise.reject(boom)), place(1, tx)),
    );
    await expect(placing).rejects.toBe(boom);
    expect(await outcome()).toEqual(kept(1));
  });
});

describe('MikroORM', () => {
  const Order = new EntitySchema<{ id: number }>({
    name: 'Order',
    tableName: 'orders',
    properties: { id: { type: 'int', primary: true } },
  });
  const open = (options = {}) => orms.openMikroOrm(url(), { entities: [Order], ...options });

  it('hears entity hooks at the flush, and flushes what before-commit listeners change', async () => {
    const afterCreate = ({ entity }) => entity.id < 10 && announce(entity.id);
    const { db, announce, witness, outcome } = await shop(open({ subscribers: [{ afterCreate }] }));
    witness.on['before-commit'] = (id) => db.em.create(Order, { id: id * 10 });
    await RequestContext.create(db.em, () =>
      db.em.transactional(async () => {
        await db.em.transactional(async () => void db.em.create(Order, { id: 1 }));
        db.em.create(Order, { id: 2 });
      }),
    );
    expect(await outcome()).toEqual({ ...kept(1, 2), saved: [1, 2, 10, 20] });
  });

  it('follows each propagation', async () => {
    const { db, place, announce, outcome } = await shop(open());
    const { REQUIRED, REQUIRES_NEW, NOT_SUPPORTED } = TransactionPropagation;
    const placing = db.em.fork().transactional(async (em) => {
      await em.transactional((same: unknown) => place(1, same), { propagation: REQUIRED });
      await em.transactional((own: unknown) => place(2, own), { propagation: REQUIRES_NEW });
      const outside = em.transactional(async () => announce(3), { propagation: NOT_SUPPORTED });
      await expect(outside).rejects.toBeInstanceOf(NoTransactionError);
      throw boom;
    });
    await expect(placing).rejects.toBe(boom);
    expect(await outcome()).toEqual({ ...kept(2), rolledBack: [1] });
  });

  it('follows begin() and commit() on the injected manager', async () => {
    const { db, announce, outcome } = await shop(open());
    await RequestContext.create(db.em, async () => {
      await db.em.begin();
      await withinTransaction(db.em, () => announce(db.em.create(Order, { id: 1 }).id));
      await db.em.commit();
    });
    expect(await outcome()).toEqual(kept(1));
  });

  it('counts a commit whose subscriber fails afterwards', async () => {
    const subscribers = [{ afterTransactionCommit: () => Promise.reject(boom) }];
    const { orm, place, outcome } = await shop(open({ subscribers }));
    await expect(orm.begin((em) => place(1, em))).rejects.toBe(boom);
    expect(await outcome()).toEqual(kept(1));
  });
});
