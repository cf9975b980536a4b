import { AsyncLocalStorage } from 'node:async_hooks';
import { afterAll, beforeAll, beforeEach, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Async } from 'nestjs-async';
import { ContextPropagationModule } from 'nestjs-async/context';
import {
  currentTransaction,
  trackTransaction,
  trackTransactionsOf,
  TransactionalEventListener,
  TransactionTrackingModule,
  UnexpectedRollbackError,
} from 'nestjs-async/transactions';
import { boot, closeAfterTest, latch, until } from '@nestjs-async/test-support';
import type { Orm, OrmEntry } from '@nestjs-async/test-support/orms';
import {
  boom,
  bootShop,
  bootWithEvents,
  ignore,
  insertOrder,
  savedOrders,
} from '@nestjs-async/test-support/shop';
import { prepareDeadlock } from './deadlock.js';

type Work = (tx: unknown) => unknown;

/** The ways to make a transaction known. 'both' wraps the call of an ORM that is a provider. */
export const WAYS = ['trackTransaction', 'provider', 'both', 'trackTransactionsOf'] as const;

/** A pool has only the first. A second version or driver of a library is only a provider. */
export function waysOf({ name, isPool }: OrmEntry) {
  if (isPool) return WAYS.slice(0, 1);
  return /^(TypeORM 0|Prisma.*extended|Kysely on)/.test(name) ? WAYS.slice(1, 2) : WAYS;
}

/** Boots an application that has the ORM as a provider. */
export async function provide(client: unknown) {
  const providers = [{ provide: 'orm', useFactory: () => client }];
  await boot({ imports: [TransactionTrackingModule], providers });
}

/** What every adapter promises. The database has the table `orders`. */
export function contractSuite<Source>(
  entry: OrmEntry<Source>,
  source: () => Source,
  kind: 'postgres' | 'pglite' | 'mariadb',
  way: (typeof WAYS)[number],
) {
  const open = () => entry.open(source());
  const call = (begin: Orm['begin'], work: Work, isWrapped: boolean): Promise<unknown> =>
    isWrapped ? trackTransaction(begin, work) : begin(async (tx) => work(tx));
  const isWrapped = way === 'trackTransaction' || way === 'both';
  const transaction = (work: Work) => call(orm.begin, work, isWrapped);
  const savepoint = (tx: unknown, work: Work) =>
    call(orm.savepoint(tx), work, isWrapped || !!entry.hasRawSavepoints);

  let orm: Orm;
  beforeAll(async () => {
    orm = await open();
    if (way !== 'trackTransaction') await provide(orm.client);
    if (way === 'trackTransactionsOf')
      expect(trackTransactionsOf(orm.client) === orm.client).toBe(true);
  });
  afterAll(() => orm.close());
  beforeEach(async () => void (await orm.query('DELETE FROM orders')));

  async function shop() {
    const booted = await bootShop();
    const place = async (id: number, tx: unknown, code = id) => {
      await orm.query(insertOrder(id, code), tx);
      booted.announce(id);
    };
    return { ...booted, place };
  }

  it('runs the phases around a commit, and returns the result', async () => {
    const { witness, place } = await shop();
    const result = await transaction(async (tx) => {
      await place(1, tx);
      expect(witness.heard).toEqual([]);
      return 'placed';
    });
    expect(result).toBe('placed');
    expect(witness.heard).toEqual(['before-commit 1', 'after-commit 1', 'after-completion 1']);
  });

  it('announces no order that was rolled back', async () => {
    const { witness, place } = await shop();
    const placing = transaction(async (tx) => {
      await place(1, tx);
      throw boom;
    });
    await expect(placing).rejects.toBe(boom);
    expect(witness.heard).toEqual(['after-rollback 1', 'after-completion 1']);
    expect(await savedOrders(orm)).toEqual([]);
  });

  it('keeps what listeners write before and after the commit', async () => {
    const { witness, place, uncaught } = await shop();
    witness.on['before-commit'] = () => orm.query(insertOrder(2), currentTransaction()!.handle);
    witness.on['after-commit'] = () => orm.query(insertOrder(3));
    await transaction((tx) => place(1, tx));
    expect(uncaught).toEqual([]);
    expect(await savedOrders(orm)).toEqual([1, 2, 3]);
  });

  it('rolls back when a before-commit listener fails', async () => {
    const { witness, place, uncaught } = await shop();
    witness.on['before-commit'] = () => Promise.reject(boom);
    await expect(transaction((tx) => place(1, tx))).rejects.toBe(boom);
    expect(witness.heard).toEqual(['before-commit 1', 'after-rollback 1', 'after-completion 1']);
    expect(await savedOrders(orm)).toEqual([]);
    expect(uncaught).toEqual([]);
  });

  it('follows savepoints, and waits for the outermost end', async () => {
    const { witness, place, uncaught } = await shop();
    witness.on['after-rollback'] = (id) => orm.query(insertOrder(id * 10));
    await transaction(async (tx) => {
      await savepoint(tx, (kept) => place(1, kept));
      await savepoint(tx, async (undone) => {
        await place(2, undone);
        await savepoint(undone, (inner) => place(3, inner));
        throw boom;
      }).catch(ignore);
      expect(witness.heard).toEqual([]);
    });
    expect(uncaught).toEqual([]);
    expect(witness.idsAt('before-commit')).toEqual([1]);
    expect(witness.idsAt('after-commit')).toEqual([1]);
    expect(witness.idsAt('after-rollback')).toEqual([2, 3]);
    expect(await savedOrders(orm)).toEqual([1, 20, 30]);
  });

  it('announces nothing from a released savepoint when all is rolled back', async () => {
    const { witness, place } = await shop();
    const placing = transaction(async (tx) => {
      await savepoint(tx, (inner) => place(1, inner));
      throw boom;
    });
    await expect(placing).rejects.toBe(boom);
    expect(witness.heard).toEqual(['after-rollback 1', 'after-completion 1']);
  });

  if (isWrapped && kind === 'postgres') {
    it('believes a `begin` that has found a failed COMMIT to have succeeded', async () => {
      const { witness, place } = await shop();
      await trackTransaction(
        (run) => orm.begin(run).catch(ignore),
        (tx) => place(1, tx, 7).then(() => place(2, tx, 7)),
      );
      expect(witness.idsAt('after-commit')).toEqual([1, 2]);
    });
  }

  if (kind !== 'pglite') {
    it('ends an independent inner transaction by itself', async () => {
      const { witness, place } = await shop();
      const placing = transaction(async (tx) => {
        await place(1, tx);
        await transaction((own) => place(2, own));
        expect(witness.idsAt('after-commit')).toEqual([2]);
        throw boom;
      });
      await expect(placing).rejects.toBe(boom);
      expect(witness.idsAt('after-rollback')).toEqual([1]);
      expect(await savedOrders(orm)).toEqual([2]);
    });
  }

  const orders = kind !== 'pglite' && (entry.isPool || way === 'provider') ? 200 : 20;
  it(`notifies exactly the committed of ${orders} concurrent orders`, async () => {
    const requestId = new AsyncLocalStorage<string>();
    const notified: { id: number; rows: number; requestId: unknown }[] = [];
    @Injectable()
    class Notifier {
      @Async()
      @TransactionalEventListener('order.placed')
      async notify(id: number) {
        const rows = await orm.query(`SELECT id FROM orders WHERE id = ${id}`);
        notified.push({ id, rows: rows.length, requestId: requestId.getStore() });
      }
    }
    const { events, idle } = await bootWithEvents({
      imports: [ContextPropagationModule.forRoot({ propagators: [requestId] })],
      providers: [Notifier],
    });
    const place = (id: number) =>
      transaction(async (tx) => {
        events.emit('order.placed', id);
        await orm.query(insertOrder(id), tx);
        if (id % 3 === 0) throw boom;
      });
    const ids = Array.from({ length: orders }, (_, id) => id);
    await Promise.allSettled(ids.map((id) => requestId.run(`request-${id}`, place, id)));
    await idle();

    const committed = ids.filter((id) => id % 3 !== 0);
    expect(await savedOrders(orm)).toEqual(committed);
    expect(notified.sort((one, other) => one.id - other.id)).toEqual(
      committed.map((id) => ({ id, rows: 1, requestId: `request-${id}` })),
    );
  }, 180_000);

  const rawSql = () => currentTransaction()![kind === 'mariadb' ? 'mysql' : 'sql']!;

  it('carries text of any size and content in raw SQL, and refuses SQL afterwards', async () => {
    const text = JSON.stringify({ note: `'$2 $$ ? :a \\ "é😀" ${'x'.repeat(300_000)}` });
    const [echo, insert] =
      kind === 'mariadb'
        ? ['SELECT ? AS the_text, ? AS other', 'INSERT INTO orders VALUES (?, ?)']
        : [
            'SELECT $2::text AS other, $1::text::json::text AS the_text',
            'INSERT INTO orders VALUES ($1::text::int, $2::text::int)',
          ];
    const stray = await transaction(async () => {
      expect(currentTransaction()![kind === 'mariadb' ? 'sql' : 'mysql']).toBeUndefined();
      const sql = rawSql();
      expect((await sql.query(echo, [text, ''])).rows).toEqual([{ the_text: text, other: '' }]);
      expect((await sql.query(insert, ['1', '1'])).rows).toEqual([]);
      return { sql };
    });
    await expect(stray.sql.query(insertOrder(2))).rejects.toThrow('has ended');
    expect(await savedOrders(orm)).toEqual([1]);
  });

  function writeLater(id: number) {
    const sql = rawSql();
    const { opened, open } = latch();
    currentTransaction()!.join(opened.then(() => sql.query(insertOrder(id))));
    setImmediate(open);
  }

  it('ties a joined write to its own scope, though nobody awaits it', async () => {
    await transaction(async (tx) => {
      writeLater(1);
      await savepoint(tx, () => {
        writeLater(2);
        throw boom;
      }).catch(ignore);
      writeLater(3);
    });
    await transaction(() => {
      writeLater(4);
      throw boom;
    }).catch(ignore);
    expect(await savedOrders(orm)).toEqual([1, 3]);
  });

  it('fails the commit with a joined write', async () => {
    const placing = transaction(async (tx) => {
      currentTransaction()!.join(Promise.reject(boom));
      await orm.query(insertOrder(1), tx);
    });
    await expect(placing).rejects.toBe(boom);
    expect(await savedOrders(orm)).toEqual([]);
  });

  it('writes last what is written at the commit, and fails with it', async () => {
    await transaction(async (tx) => {
      const sql = rawSql();
      currentTransaction()!.writeAtCommit(() => sql.query('UPDATE orders SET id = id + 10'));
      currentTransaction()!.beforeCommit(() => orm.query(insertOrder(1), tx));
    });
    const failing = transaction(async (tx) => {
      await orm.query(insertOrder(2), tx);
      currentTransaction()!.writeAtCommit(() => Promise.reject(boom));
    });
    await expect(failing).rejects.toBe(boom);
    expect(await savedOrders(orm)).toEqual([11]);
  });

  if (entry.hasHooks && !isWrapped) {
    it('follows a transaction that the ORM opens by itself, from its hooks', async () => {
      const { witness, announce } = await shop();
      const seen: unknown[] = [];
      witness.on['after-commit'] = async () => seen.push(await savedOrders(orm));
      await orm.saveEntity!({ id: 1, code: 1 }, () => announce(1));
      expect(seen).toEqual([[1]]);

      witness.on['before-commit'] = () => Promise.reject(boom);
      const saving = orm.saveEntity!({ id: 2, code: 2 }, async () => {
        await rawSql().query(insertOrder(3));
        announce(2);
      });
      await expect(saving).rejects.toBe(boom);
      await until(() => witness.idsAt('after-rollback').length > 0);
      expect([witness.idsAt('after-commit'), witness.idsAt('after-rollback')]).toEqual([[1], [2]]);
      expect(await savedOrders(orm)).toEqual([1]);
    });

    it('gives a hook the transaction of its entity, and not that of its caller', async () => {
      const { witness, announce } = await shop();
      const placing = transaction(async (tx) => {
        await orm.saveEntity!({ id: 1, code: 1 }, () => announce(1));
        await orm.saveEntity!({ id: 2, code: 2 }, () => announce(2), tx);
        announce(3);
        throw boom;
      });
      await expect(placing).rejects.toBe(boom);
      const manual = await orm.beginManually!();
      await orm.saveEntity!({ id: 4, code: 4 }, () => announce(4), manual.handle);
      await manual.rollback();
      expect(witness.idsAt('after-commit')).toEqual([1]);
      expect(witness.idsAt('after-rollback')).toEqual([2, 3, 4]);
      expect(await savedOrders(orm)).toEqual([1]);
    });
  }

  if (kind === 'mariadb') {
    it('commits past a caught SQL error, as MariaDB does', async () => {
      const { witness, place } = await shop();
      await transaction(async (tx) => {
        await place(1, tx);
        await expect(orm.query(insertOrder(1), tx)).rejects.toBeDefined();
      });
      expect(witness.idsAt('after-commit')).toEqual([1]);
      expect(await savedOrders(orm)).toEqual([1]);
    });

    it('takes a swallowed deadlock for a rollback, and writes nothing after it', async () => {
      const { witness, place } = await shop();
      const deadlock = await prepareDeadlock(source() as string);
      const placing = transaction(async (tx) => {
        await place(1, tx);
        await deadlock((text) => orm.query(text, tx));
        await currentTransaction()!.mysql?.query(insertOrder(2)).catch(ignore);
      });
      // Sequelize sees the deadlock itself, and refuses the commit.
      await expect(placing).rejects.toThrow(
        /already ended this transaction|finished with state: rollback/,
      );
      expect(witness.heard).toEqual(['after-rollback 1', 'after-completion 1']);
      expect(await savedOrders(orm)).toEqual([100, 101]);
    });

    it('lets a migration commit by itself, when nothing depends on the outcome', async () => {
      await orm.query(insertOrder(1));
      await transaction((tx) => orm.query('TRUNCATE orders', tx));
      expect(await savedOrders(orm)).toEqual([]);
    });
    return;
  }

  it('takes a failed COMMIT for a rollback', async () => {
    const { witness, place } = await shop();
    const placing = transaction(async (tx) => {
      await place(1, tx, 7);
      await place(2, tx, 7);
    });
    await expect(placing).rejects.toBeDefined();
    expect(witness.idsAt('before-commit')).toEqual([1, 2]);
    expect(witness.idsAt('after-commit')).toEqual([]);
    expect(witness.idsAt('after-rollback')).toEqual([1, 2]);
  });

  it('takes a swallowed SQL error for a rollback', async () => {
    const { witness, place } = await shop();
    const placing = transaction(async (tx) => {
      await place(1, tx);
      await orm.query(insertOrder(1), tx).catch(ignore);
    });
    await expect(placing).rejects.toBeInstanceOf(UnexpectedRollbackError);
    expect(witness.idsAt('after-commit')).toEqual([]);
    expect(witness.idsAt('after-rollback')).toEqual([1]);
    expect(await savedOrders(orm)).toEqual([]);
  });

  if (kind === 'postgres') {
    it('reports a swallowed SQL error with no event only if it was asked to track', async () => {
      const swallow = (tx: unknown) => orm.query('SELECT 1 / 0', tx).catch(ignore);
      const outcomeOf = (ending: Promise<unknown>) => ending.then(ignore, ({ name }) => name);
      const untracked = closeAfterTest(await open());
      expect(await outcomeOf(transaction(swallow))).toBe(
        way === 'provider' ? await outcomeOf(untracked.begin(swallow)) : 'UnexpectedRollbackError',
      );
    });
  }

  it('finds a swallowed SQL error around a write at the commit', async () => {
    const failing = () => rawSql().query('SELECT 1 / 0').catch(ignore);
    const write = () => rawSql().query(insertOrder(1));
    for (const [work, atCommit] of [
      [failing, write],
      [failing, ignore],
      [ignore, () => write().then(failing)],
    ]) {
      const placing = transaction(async () => {
        await work();
        currentTransaction()!.writeAtCommit(atCommit);
      });
      await expect(placing).rejects.toBeInstanceOf(UnexpectedRollbackError);
    }
  });

  it('blames a swallowed SQL error, not the before-commit listener that runs into it', async () => {
    const { witness, place } = await shop();
    witness.on['before-commit'] = () => rawSql().query(insertOrder(2));
    const placing = transaction((tx) => place(1, tx).then(() => place(1, tx).catch(ignore)));
    await expect(placing).rejects.toBeInstanceOf(UnexpectedRollbackError);
  });

  it('commits past an SQL error that a savepoint contained', async () => {
    const { witness, place } = await shop();
    await transaction(async (tx) => {
      await place(1, tx);
      await savepoint(tx, (inner) => place(1, inner)).catch(ignore);
    });
    expect(witness.idsAt('after-commit')).toEqual([1]);
    expect(await savedOrders(orm)).toEqual([1]);
  });

  it('takes arrays and dollar quotes in raw SQL', async () => {
    const { rows } = await transaction(() =>
      rawSql().query('SELECT ($1::text[])[2] || $$?$$ AS text', [['a', 'b"']]),
    );
    expect(rows).toEqual([{ text: 'b"?' }]);
  });

  it('commits past a failed raw statement that a savepoint contained', async () => {
    await transaction(async (tx) => {
      await savepoint(tx, () => rawSql().query('SELECT 1 / 0')).catch(ignore);
      await rawSql().query(insertOrder(1));
    });
    expect(await savedOrders(orm)).toEqual([1]);
  });
}
