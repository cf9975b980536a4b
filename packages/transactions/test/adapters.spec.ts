import { describe, expect, it } from '@jest/globals';
import { ClsPluginTransactional, TransactionHost } from '@nestjs-cls/transactional';
import { drizzle } from 'drizzle-orm/sql-js';
import { withTransactionEvents } from 'nestjs-async/cls';
import {
  currentTransaction,
  trackTransaction,
  trackTransactionsOf,
  withinTransaction,
  type TransactionAdapter,
} from 'nestjs-async/transactions';
import { ClsModule } from 'nestjs-cls';
import initSqlJs from 'sql.js';
import { DataSource } from 'typeorm';
import { closeAfterTest, latch } from '@nestjs-async/test-support';
import { boom, bootShop, ignore, inMemory } from '@nestjs-async/test-support/shop';

/** A library that we do not know. It gives each savepoint a new handle. */
class Session {
  constructor(readonly outer?: Session) {}

  async transaction(work: (session: Session) => unknown) {
    return work(new Session(this));
  }
}

const adapter: TransactionAdapter<Session, Session> = {
  isHandle: (value) => value instanceof Session,
  describe: (session) => ({
    id: session,
    parent: session.outer?.outer && session.outer,
    sql: { query: async () => ({ rows: [] }) },
  }),
  track(session, tracker) {
    const transaction = session.transaction.bind(session);
    session.transaction = (work) => tracker.run(transaction, work);
  },
};

describe('a library that we do not know', () => {
  const begin = (session: Session) => (run: (session: Session) => unknown) =>
    session.transaction(run);

  it('is refused before the work starts', async () => {
    const work = () => Promise.reject(boom);
    await expect(trackTransaction(begin(new Session()), work)).rejects.toThrow(
      /no adapter knows.*\{ adapter \}.*\{ sql \}/,
    );
    expect(() => trackTransactionsOf(new Session())).toThrow(
      /takes a TypeORM DataSource.*\{ adapter \}/,
    );
    await expect(withinTransaction(new Session(), work)).rejects.toThrow(
      'trackTransactionsOf(orm)',
    );
  });

  it('must say whether a nested call is a savepoint', async () => {
    const { witness, announce } = await bootShop();
    const work = async (tx: Session) => {
      await expect(trackTransaction(begin(tx), ignore)).rejects.toThrow('{ savepoint: true }');
      await expect(trackTransaction(inMemory, ignore)).rejects.toThrow('{ savepoint: true }');
      await trackTransaction(begin(tx), () => announce(1), { savepoint: true });
      await trackTransaction(begin(tx), () => announce(2), { savepoint: false });
      throw boom;
    };
    await expect(trackTransaction(begin(new Session()), work, { savepoint: false })).rejects.toBe(
      boom,
    );
    expect([witness.idsAt('after-rollback'), witness.idsAt('after-commit')]).toEqual([[1], [2]]);
  });

  it('works through an adapter', async () => {
    const { witness, announce } = await bootShop();
    const db = trackTransactionsOf(new Session(), { adapter });
    const placing = trackTransaction(begin(db), async (tx: Session) => {
      await trackTransaction(begin(tx), () => announce(1), { adapter });
      throw boom;
    });
    await expect(placing).rejects.toBe(boom);
    expect(witness.heard).toEqual(['after-rollback 1', 'after-completion 1']);
  });

  it('works through an adapter under @Transactional', async () => {
    const optionsFactory = (db: Session) => ({
      wrapWithTransaction: (_: unknown, work: () => Promise<unknown>, set: (tx: Session) => void) =>
        db.transaction((tx) => (set(tx), work())),
      getFallbackInstance: () => db,
    });
    const tracked = withTransactionEvents(
      { connection: new Session(), optionsFactory },
      { adapter },
    );
    const plugins = [new ClsPluginTransactional({ adapter: tracked })];
    const { app } = await bootShop({ imports: [ClsModule.forRoot({ global: true, plugins })] });
    expect(
      await app.get(TransactionHost).withTransaction(async () => currentTransaction()!.sql),
    ).toBeDefined();
  });
});

it.each([
  [Promise.resolve({}), {}, 'Await it first'],
  [undefined, {}, 'takes a TypeORM DataSource'],
  [new Session(), { adapter: {} }, 'must be a TransactionAdapter'],
  [new Session(), { adaptor: adapter }, "no option 'adaptor'"],
])('trackTransactionsOf refuses %p with %p', (orm, options, message) => {
  expect(() => trackTransactionsOf(orm as object, options as object)).toThrow(message);
});

it('refuses a synchronous driver before it can commit anything', async () => {
  const db = drizzle(new (await initSqlJs()).Database());
  db.run('CREATE TABLE orders (id int)');
  expect(() => trackTransactionsOf(db)).toThrow('synchronous SQLite driver');
  const placing = trackTransaction(
    (run) => db.transaction(run),
    (tx) => tx.run('INSERT INTO orders VALUES (1)'),
  );
  await expect(placing).rejects.toThrow('synchronous SQLite driver');
  expect(db.all('SELECT id FROM orders')).toEqual([]);
});

it('tracks TypeORM on SQLite, which has one query runner for everything', async () => {
  const source = await trackTransactionsOf(new DataSource({ type: 'sqljs' })).initialize();
  closeAfterTest({ close: () => source.destroy() });
  const { witness, announce } = await bootShop();
  await source.transaction(async (tx) => {
    await source.query('SELECT 1');
    announce(1);
    await tx.transaction(() => (announce(2), Promise.reject(boom))).catch(ignore);
  });
  await source.transaction(async () => announce(3));
  expect([witness.idsAt('after-commit'), witness.idsAt('after-rollback')]).toEqual([[1, 3], [2]]);
});

it('fails work that its `begin` has not waited for', async () => {
  const { witness, announce } = await bootShop();
  const { opened, open } = latch();
  const placing = trackTransaction(
    async (run) => void (run({}), setImmediate(open)),
    () => (announce(1), opened),
  );
  await expect(placing).rejects.toThrow('must await the callback');
  expect(witness.idsAt('after-commit')).toEqual([]);
});
