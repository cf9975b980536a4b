import { afterAll, beforeAll, beforeEach, expect, it } from '@jest/globals';
import {
  currentTransaction,
  NoTransactionError,
  trackTransaction,
  trackTransactionsOf,
  UnexpectedRollbackError,
  withinTransaction,
} from 'nestjs-async/transactions';
import type { Orm, OrmEntry } from '@nestjs-async/test-support/orms';
import { boom, bootShop, ignore, insertOrder, savedOrders } from '@nestjs-async/test-support/shop';
import { prepareDeadlock } from './deadlock.js';

/** What `withinTransaction` promises for transactions that have no callback. */
export function manualSuite(entry: OrmEntry, url: () => string, kind: 'postgres' | 'mariadb') {
  let orm: Orm;
  beforeAll(async () => {
    orm = await entry.open(url());
    // A second call must change nothing.
    trackTransactionsOf(trackTransactionsOf(orm.client));
  });
  afterAll(() => orm.close());
  beforeEach(async () => void (await orm.query('DELETE FROM orders')));

  const begin = () => orm.beginManually!();

  async function shop() {
    const booted = await bootShop();
    const place = (id: number, { handle }: { handle: object }, code = id) =>
      withinTransaction(handle, async () => {
        await orm.query(insertOrder(id, code), handle);
        booted.announce(id);
      });
    return { ...booted, place };
  }

  it('runs the phases at the commit', async () => {
    const { witness, place } = await shop();
    witness.on['before-commit'] = () => orm.query(insertOrder(2), currentTransaction()!.handle);
    const tx = await begin();
    await place(1, tx);
    expect([witness.heard, currentTransaction()]).toEqual([[], undefined]);
    await tx.commit();
    expect(witness.heard).toEqual(['before-commit 1', 'after-commit 1', 'after-completion 1']);
    expect(await savedOrders(orm)).toEqual([1, 2]);
    await expect(place(3, tx)).rejects.toBeInstanceOf(NoTransactionError);
  });

  it('follows a rollback, with a write that nobody awaits', async () => {
    const { witness, place } = await shop();
    const tx = await begin();
    await place(1, tx);
    await withinTransaction(tx.handle, () => {
      const transaction = currentTransaction()!;
      const sql = transaction.sql ?? transaction.mysql!;
      transaction.join(new Promise(setImmediate).then(() => sql.query(insertOrder(2))));
      return tx.rollback();
    });
    expect(witness.heard).toEqual(['after-rollback 1', 'after-completion 1']);
    expect(await savedOrders(orm)).toEqual([]);
  });

  it('rolls back for a before-commit listener, and lets the caller roll back again', async () => {
    const { witness, place, idle } = await shop();
    witness.on['before-commit'] = () => Promise.reject(boom);
    const tx = await begin();
    await place(1, tx);
    await expect(tx.commit()).rejects.toBe(boom);
    await tx.rollback();
    await idle();
    expect(witness.idsAt('after-rollback')).toEqual([1]);
    expect(await savedOrders(orm)).toEqual([]);
  });

  it('follows savepoints', async () => {
    const { witness, place, announce } = await shop();
    const tx = await begin();
    await withinTransaction(tx.handle, async () => {
      const kept = await tx.savepoint();
      await place(1, kept);
      await kept.commit();
      const undone = await tx.savepoint();
      await place(2, undone);
      announce(3);
      await undone.rollback();
      announce(4);
    });
    await tx.commit();
    expect(witness.idsAt('after-commit')).toEqual([1, 4]);
    expect(witness.idsAt('after-rollback')).toEqual([2, 3]);
    expect(await savedOrders(orm)).toEqual([1]);
  });

  it('is one transaction with a trackTransaction whose `begin` commits it', async () => {
    const { witness, announce } = await shop();
    await trackTransaction(
      async (run) => {
        const tx = await begin();
        await run(tx.handle);
        await tx.commit();
      },
      () => announce(1),
    );
    expect(witness.heard).toEqual(['before-commit 1', 'after-commit 1', 'after-completion 1']);
  });

  it('keeps 200 transactions apart, whose listeners need the pool', async () => {
    const { witness, place } = await shop();
    witness.on['after-commit'] = (id) => orm.query(`SELECT ${id}`);
    const ids = Array.from({ length: 200 }, (_, id) => id);
    await Promise.all(
      ids.map(async (id) => {
        const tx = await begin();
        await place(id, tx);
        await (id % 3 ? tx.commit() : tx.rollback());
      }),
    );
    const committed = ids.filter((id) => id % 3);
    expect(witness.idsAt('after-commit').sort((one, other) => one - other)).toEqual(committed);
    expect(await savedOrders(orm)).toEqual(committed);
  });

  it('takes a swallowed error for a rollback', async () => {
    const { witness, place, idle } = await shop();
    const deadlock = kind === 'mariadb' && (await prepareDeadlock(url()));
    const tx = await begin();
    await place(1, tx);
    if (deadlock) await deadlock((text) => orm.query(text, tx.handle));
    else await place(1, tx).catch(ignore);
    const isSeenByOrm = deadlock && entry.name === 'Sequelize';
    await expect(tx.commit()).rejects.toThrow(isSeenByOrm ? 'finished' : UnexpectedRollbackError);
    await idle();
    expect(witness.idsAt('after-commit')).toEqual([]);
    expect(witness.idsAt('after-rollback')).toEqual([1]);
  });

  if (kind === 'mariadb') return;

  it('takes a failed COMMIT for a rollback', async () => {
    const { witness, place, idle } = await shop();
    const tx = await begin();
    await place(1, tx, 7);
    await place(2, tx, 7);
    await tx.commit().catch(ignore);
    await idle();
    expect(witness.idsAt('after-commit')).toEqual([]);
    expect(witness.idsAt('after-rollback')).toEqual([1, 2]);
  });
}
