import { AsyncLocalStorage } from 'node:async_hooks';
import { afterAll, beforeAll, beforeEach, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Async } from 'nestjs-async';
import { ContextPropagationModule } from 'nestjs-async/context';
import {
  currentTransaction,
  trackTransaction,
  TransactionalEventListener,
  UnexpectedRollbackError,
} from 'nestjs-async/transactions';
import { latch } from '@nestjs-async/test-support';
import type { Orm } from '@nestjs-async/test-support/orms';
import {
  boom,
  bootShop,
  bootWithEvents,
  ignore,
  insertOrder,
  savedOrders,
} from '@nestjs-async/test-support/shop';

/** What `trackTransaction` promises on every database. `open` finds the table `orders` there. */
export function trackingSuite(open: () => Promise<Orm>, kind: 'postgres' | 'pglite' | 'mariadb') {
  let orm: Orm;
  beforeAll(async () => void (orm = await open()));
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
    const result = await trackTransaction(orm.begin, async (tx) => {
      await place(1, tx);
      expect(witness.heard).toEqual([]);
      return 'placed';
    });
    expect(result).toBe('placed');
    expect(witness.heard).toEqual(['before-commit 1', 'after-commit 1', 'after-completion 1']);
  });

  it('announces no order that was rolled back', async () => {
    const { witness, place } = await shop();
    const placing = trackTransaction(orm.begin, async (tx) => {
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
    await trackTransaction(orm.begin, (tx) => place(1, tx));
    expect(uncaught).toEqual([]);
    expect(await savedOrders(orm)).toEqual([1, 2, 3]);
  });

  it('rolls back when a before-commit listener fails', async () => {
    const { witness, place, uncaught } = await shop();
    witness.on['before-commit'] = () => Promise.reject(boom);
    await expect(trackTransaction(orm.begin, (tx) => place(1, tx))).rejects.toBe(boom);
    expect(witness.heard).toEqual(['before-commit 1', 'after-rollback 1', 'after-completion 1']);
    expect(await savedOrders(orm)).toEqual([]);
    expect(uncaught).toEqual([]);
  });

  it('follows savepoints, and waits for the outermost end', async () => {
    const { witness, place, uncaught } = await shop();
    witness.on['after-rollback'] = (id) => orm.query(insertOrder(id * 10));
    await trackTransaction(orm.begin, async (tx) => {
      await trackTransaction(orm.savepoint(tx), (kept) => place(1, kept));
      await trackTransaction(orm.savepoint(tx), async (undone) => {
        await place(2, undone);
        await trackTransaction(orm.savepoint(undone), (inner) => place(3, inner));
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

  if (kind !== 'pglite') {
    it('ends an independent inner transaction by itself', async () => {
      const { witness, place } = await shop();
      const placing = trackTransaction(orm.begin, async (tx) => {
        await place(1, tx);
        await trackTransaction(orm.begin, (own) => place(2, own));
        expect(witness.idsAt('after-commit')).toEqual([2]);
        throw boom;
      });
      await expect(placing).rejects.toBe(boom);
      expect(witness.idsAt('after-rollback')).toEqual([1]);
      expect(await savedOrders(orm)).toEqual([2]);
    });
  }

  const orders = kind === 'pglite' ? 150 : 1000;
  it(`notifies exactly the committed of ${orders} concurrent orders`, async () => {
    const requestId = new AsyncLocalStorage<string>();
    const reader = await open();
    const notified: { id: number; rows: number; requestId: unknown }[] = [];
    @Injectable()
    class Notifier {
      @Async()
      @TransactionalEventListener('order.placed')
      async notify(id: number) {
        const rows = await reader.query(`SELECT id FROM orders WHERE id = ${id}`);
        notified.push({ id, rows: rows.length, requestId: requestId.getStore() });
      }
    }
    const { events, idle } = await bootWithEvents({
      imports: [ContextPropagationModule.forRoot({ propagators: [requestId] })],
      providers: [Notifier],
    });
    const place = (id: number) =>
      trackTransaction(orm.begin, async (tx) => {
        events.emit('order.placed', id);
        await orm.query(insertOrder(id), tx);
        if (id % 3 === 0) throw boom;
      });
    const ids = Array.from({ length: orders }, (_, id) => id);
    await Promise.allSettled(ids.map((id) => requestId.run(`request-${id}`, place, id)));
    await idle();
    await reader.close();

    const committed = ids.filter((id) => id % 3 !== 0);
    expect(await savedOrders(orm)).toEqual(committed);
    expect(notified.sort((one, other) => one.id - other.id)).toEqual(
      committed.map((id) => ({ id, rows: 1, requestId: `request-${id}` })),
    );
  }, 180_000);

  if (kind === 'mariadb') {
    it('offers no SQL, and commits past a caught SQL error as MariaDB does', async () => {
      const { witness, place } = await shop();
      await trackTransaction(orm.begin, async (tx) => {
        expect(currentTransaction()).toMatchObject({ status: 'active', sql: undefined });
        await place(1, tx);
        await expect(orm.query(insertOrder(1), tx)).rejects.toThrow('Duplicate');
      });
      expect(witness.idsAt('after-commit')).toEqual([1]);
      expect(await savedOrders(orm)).toEqual([1]);
    });
    return;
  }

  it('takes a failed COMMIT for a rollback', async () => {
    const { witness, place } = await shop();
    const placing = trackTransaction(orm.begin, async (tx) => {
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
    const placing = trackTransaction(orm.begin, async (tx) => {
      await place(1, tx);
      await orm.query(insertOrder(1), tx).catch(ignore);
    });
    await expect(placing).rejects.toBeInstanceOf(UnexpectedRollbackError);
    expect(witness.idsAt('after-commit')).toEqual([]);
    expect(witness.idsAt('after-rollback')).toEqual([1]);
    expect(await savedOrders(orm)).toEqual([]);
  });

  it('commits past an SQL error that a savepoint contained', async () => {
    const { witness, place } = await shop();
    await trackTransaction(orm.begin, async (tx) => {
      await place(1, tx);
      await trackTransaction(orm.savepoint(tx), (inner) => place(1, inner)).catch(ignore);
    });
    expect(witness.idsAt('after-commit')).toEqual([1]);
    expect(await savedOrders(orm)).toEqual([1]);
  });

  it('runs raw SQL inside the transaction, and refuses it afterwards', async () => {
    const stray = await trackTransaction(orm.begin, async (tx) => {
      const sql = currentTransaction()!.sql!;
      await orm.query(insertOrder(1), tx);
      const update = 'UPDATE orders SET code = $2 WHERE id = ANY($1::int[]) RETURNING code';
      expect((await sql.query(update, [[1], 5])).rows).toEqual([{ code: 5 }]);
      const echo = await sql.query('SELECT $1::text AS text, $2::jsonb AS json', [
        "'$2",
        '{"a":1}',
      ]);
      expect(echo.rows).toEqual([{ text: "'$2", json: { a: 1 } }]);
      return sql;
    });
    await expect(stray.query(insertOrder(2))).rejects.toThrow('has ended');
    expect(await savedOrders(orm)).toEqual([1]);
  });

  function writeLater(id: number) {
    const transaction = currentTransaction()!;
    const { opened, open } = latch();
    transaction.join(opened.then(() => transaction.sql!.query(insertOrder(id))));
    setImmediate(open);
  }

  it('ties a joined write to its own scope, though nobody awaits it', async () => {
    await trackTransaction(orm.begin, async (tx) => {
      writeLater(1);
      await trackTransaction(orm.savepoint(tx), () => {
        writeLater(2);
        throw boom;
      }).catch(ignore);
      writeLater(3);
    });
    await trackTransaction(orm.begin, () => {
      writeLater(4);
      throw boom;
    }).catch(ignore);
    expect(await savedOrders(orm)).toEqual([1, 3]);
  });

  it('fails the commit with a joined write', async () => {
    const placing = trackTransaction(orm.begin, async (tx) => {
      currentTransaction()!.join(Promise.reject(boom));
      await orm.query(insertOrder(1), tx);
    });
    await expect(placing).rejects.toBe(boom);
    expect(await savedOrders(orm)).toEqual([]);
  });
}
