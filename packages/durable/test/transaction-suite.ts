import { randomUUID } from 'node:crypto';
import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule } from '@nestjs/event-emitter';
import { Durable, ForeignTransactionError, UnstorableArgumentError } from 'nestjs-async/durable';
import { withJobOptions } from 'nestjs-async/durable';
import { TransactionalEventListener, TransactionalEventsModule } from 'nestjs-async/transactions';
import { trackTransaction } from 'nestjs-async/transactions';
import { latch } from '@nestjs-async/test-support';
import type { Orm } from '@nestjs-async/test-support/orms';
import { bootDurable } from './support.js';

class OrderPlaced {
  constructor(readonly orderId: number) {}
}

@Injectable()
class Shop {
  readonly runs = [];

  @Durable('payments')
  async charge(order: unknown): Promise<void> {
    this.runs.push(order);
  }

  @Durable({ dedupeKey: (order: number) => order })
  async ship(order: number): Promise<void> {
    this.runs.push(order);
  }

  @Durable({ enqueue: 'after-commit' })
  async notify(order: number): Promise<void> {
    this.runs.push(order);
  }

  @TransactionalEventListener('order.placed')
  @Durable()
  async publish(event: OrderPlaced): Promise<void> {
    this.runs.push(event);
  }
}

async function openShop(database) {
  const imports = [EventEmitterModule.forRoot(), TransactionalEventsModule.forRoot()];
  const booted = await bootDurable({ database }, { imports, providers: [Shop] });
  const shop = booted.app.get(Shop);
  const runs = () => booted.jobs.runDue().then(() => shop.runs);
  return { ...booted, shop, runs, events: booted.app.get(EventEmitter2) };
}

const rollBack = () => Promise.reject(new Error('changed my mind'));

/** For an ORM on the database of the jobs. */
export function itHoldsJobs(given: () => { orm: Orm; database: unknown }) {
  async function start() {
    const { orm, database } = given();
    await orm.query('CREATE TABLE IF NOT EXISTS orders (id int)');
    await orm.query('DELETE FROM orders');
    const inTransaction = (work) => trackTransaction(orm.begin, work);
    return { ...(await openShop(database)), orm, inTransaction };
  }

  it('writes a job in the transaction, and runs it after the commit', async () => {
    const { shop, runs, inTransaction } = await start();
    const order = { note: "it's $1 \0", at: new Date(0) };
    await inTransaction(async () => {
      await shop.charge(order);
      expect(shop.runs).toEqual([]);
    });
    expect(await runs()).toEqual([order]);
  });

  it('commits and rolls back a call that is not awaited', async () => {
    const { shop, runs, inTransaction } = await start();
    await inTransaction(() => void shop.charge(1));
    const undone = inTransaction(() => (void shop.charge(2), rollBack()));
    await expect(undone).rejects.toThrow('changed my mind');
    expect(await runs()).toEqual([1]);
  });

  it('leaves no job of a savepoint that was rolled back', async () => {
    const { shop, runs, orm, inTransaction } = await start();
    await inTransaction(async (tx) => {
      void shop.charge(1);
      const inner = trackTransaction(orm.savepoint(tx), () => (void shop.charge(2), rollBack()));
      await expect(inner).rejects.toThrow('changed my mind');
    });
    expect(await runs()).toEqual([1]);
  });

  it('fails the commit if an argument is refused or the write fails', async () => {
    const { shop, runs, orm, inTransaction } = await start();
    const placing = (order: unknown) =>
      inTransaction(async (tx) => {
        await orm.query('INSERT INTO orders VALUES (1)', tx);
        if (order === 'barred') {
          await orm.query(
            'ALTER TABLE nestjs_async.durable_jobs ADD CONSTRAINT barred CHECK (false) NOT VALID',
            tx,
          );
        }
        void shop.charge(order);
      });
    await expect(placing(() => {})).rejects.toThrow(UnstorableArgumentError);
    await expect(placing('barred')).rejects.toThrow('barred');
    expect(await orm.query('SELECT id FROM orders')).toEqual([]);
    expect(await runs()).toEqual([]);
  });

  it('cancels a job with the commit, and not with a rollback', async () => {
    const { shop, runs, jobs, inTransaction } = await start();
    const [kept, cancelled] = [randomUUID(), randomUUID()];
    const later = (id) => withJobOptions(shop, { id, delay: '1d' }).charge(id);
    await inTransaction(() => Promise.all([later(kept), later(cancelled)]));
    await inTransaction(() => jobs.cancel(kept).then(rollBack)).catch(() => {});
    const act = () => Promise.all([jobs.cancel(cancelled), jobs.promoteAll()]);
    expect(await inTransaction(act)).toEqual([true, 1]);
    expect(await runs()).toEqual([kept]);
  });

  it('goes on after a duplicate', async () => {
    const { shop, runs, inTransaction } = await start();
    await inTransaction(() => Promise.all([shop.ship(1), shop.ship(1)]));
    expect(await runs()).toEqual([1]);
  });

  it('stores a call that outlives its transaction only if that has committed', async () => {
    const { shop, runs, inTransaction } = await start();
    const gate = latch();
    const late = [];
    const callLate = (order) => void late.push(gate.opened.then(() => shop.charge(order)));
    await inTransaction(() => callLate(1));
    await inTransaction(() => (callLate(2), rollBack())).catch(() => {});
    gate.open();
    await expect(late[1]).rejects.toThrow('had rolled back');
    await late[0];
    expect(await runs()).toEqual([1]);
  });

  it('is an outbox with @TransactionalEventListener', async () => {
    const { runs, events, orm } = await start();
    let beforeCommit;
    const watched = (run) =>
      orm.begin(async (tx) => {
        await run(tx);
        beforeCommit = await orm.query('SELECT 1 AS one FROM nestjs_async.durable_jobs', tx);
      });
    await trackTransaction(watched, () => events.emit('order.placed', new OrderPlaced(1)));
    expect(beforeCommit).toHaveLength(1);

    const undone = trackTransaction(orm.begin, () => {
      events.emit('order.placed', new OrderPlaced(2));
      return rollBack();
    });
    await expect(undone).rejects.toThrow('changed my mind');
    expect(await runs()).toStrictEqual([new OrderPlaced(1)]);
  });
}

/** For an ORM on another database. */
export function itCannotHoldJobs(given: () => { orm: Orm; database: unknown }) {
  it('refuses the call, unless the method enqueues after the commit', async () => {
    const { orm, database } = given();
    const { shop, runs, jobs } = await openShop(database);
    const refused = trackTransaction(orm.begin, () => void shop.charge(1));
    await expect(refused).rejects.toThrow(ForeignTransactionError);

    await trackTransaction(orm.begin, () => shop.notify(2));
    const takenBack = trackTransaction(orm.begin, () =>
      shop.notify(4).then(() => jobs.cancelAll({ name: 'Shop.notify' })),
    );
    await expect(takenBack).rejects.toThrow(/^DurableJobs.cancelAll /);
    const undone = trackTransaction(orm.begin, () => shop.notify(3).then(rollBack));
    await expect(undone).rejects.toThrow('changed my mind');
    expect(await runs()).toEqual([2]);
  });
}
