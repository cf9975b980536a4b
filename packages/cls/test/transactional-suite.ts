import { afterAll, beforeAll, beforeEach, expect, it } from '@jest/globals';
import { Inject, Injectable } from '@nestjs/common';
import { EventEmitter2 } from '@nestjs/event-emitter';
import {
  ClsPluginTransactional,
  Propagation,
  Transactional,
  TransactionHost,
} from '@nestjs-cls/transactional';
import { Async, currentTask, Retryable, TaskExecutor, type AsyncModuleOptions } from 'nestjs-async';
import { clsPropagator, withTransactionEvents } from 'nestjs-async/cls';
import { ContextPropagationModule } from 'nestjs-async/context';
import { NoTransactionError, UnexpectedRollbackError } from 'nestjs-async/transactions';
import { CLS_ID, ClsModule, ClsService } from 'nestjs-cls';
import { latch } from '@nestjs-async/test-support';
import type { Orm } from '@nestjs-async/test-support/orms';
import { boom, bootShop, ignore, insertOrder, savedOrders } from '@nestjs-async/test-support/shop';

/** What `withTransactionEvents` promises with every adapter. */
export function transactionalSuite(
  open: () => Promise<Orm>,
  kind: 'postgres' | 'pglite' | 'mariadb',
) {
  let orm: Orm;
  beforeAll(async () => void (orm = await open()));
  afterAll(() => orm.close());
  beforeEach(async () => void (await orm.query('DELETE FROM orders')));

  @Injectable()
  class Orders {
    attempts = 0;

    constructor(
      @Inject(TransactionHost) private readonly host: TransactionHost,
      @Inject(EventEmitter2) private readonly events: EventEmitter2,
    ) {}

    save(id: number) {
      return orm.query(insertOrder(id), this.host.tx);
    }

    @Transactional()
    async place(id: number) {
      await this.save(id);
      this.events.emit('order.placed', id);
    }

    @Transactional()
    @Retryable({ maxAttempts: 3, backoff: { delay: 1 } })
    async placeAtThirdAttempt() {
      await this.place(++this.attempts);
      if (this.attempts < 3) throw boom;
    }

    @Async()
    @Transactional()
    async placeLater(id: number) {
      await this.place(id);
      return currentTask()?.worker;
    }
  }

  async function shop(options?: AsyncModuleOptions) {
    const plugin = new ClsPluginTransactional({ adapter: withTransactionEvents(orm.adapter()) });
    const imports = [
      ClsModule.forRoot({ global: true, plugins: [plugin] }),
      ContextPropagationModule.forRoot({ propagators: [clsPropagator()] }),
    ];
    const booted = await bootShop({ imports, providers: [Orders] }, options);
    const { app } = booted;
    const host = app.get<TransactionHost>(TransactionHost);
    return { ...booted, host, orders: app.get(Orders), cls: app.get(ClsService) };
  }

  it('lets a joined transaction wait for the outermost commit', async () => {
    const { host, orders, witness } = await shop();
    await host.withTransaction(async () => {
      await orders.place(1);
      expect(witness.heard).toEqual([]);
    });
    expect(witness.heard).toEqual(['before-commit 1', 'after-commit 1', 'after-completion 1']);
  });

  it('has a before-commit listener inside the transaction, and later ones outside', async () => {
    const { orders, witness } = await shop();
    witness.on['before-commit'] = () => orders.save(2).then(() => Promise.reject(boom));
    witness.on['after-rollback'] = () => orders.save(3);
    await expect(orders.place(1)).rejects.toBe(boom);
    expect(await savedOrders(orm)).toEqual([3]);
  });

  it("gives an after-commit listener the request's id and a transaction of its own", async () => {
    const { cls, host, orders, witness, uncaught } = await shop();
    const seen: unknown[] = [];
    witness.on['after-commit'] = (id) => {
      seen.push([cls.getId(), host.isTransactionActive()]);
      return id === 1 && orders.place(2);
    };
    await cls.runWith({ [CLS_ID]: 'request' }, () => orders.place(1));
    expect(uncaught).toEqual([]);
    expect(seen).toEqual([1, 2].map(() => ['request', false]));
    expect(await savedOrders(orm)).toEqual([1, 2]);
  });

  it('announces nothing from a savepoint that was rolled back', async () => {
    const { host, orders, witness } = await shop();
    witness.on['before-commit'] = (id) => orders.save(id * 10);
    await host.withTransaction(async () => {
      await host.withTransaction(Propagation.Nested, () => orders.place(1));
      const undone = () => orders.place(2).then(() => Promise.reject(boom));
      await host.withTransaction(Propagation.Nested, undone).catch(ignore);
      expect(witness.heard).toEqual([]);
    });
    expect(witness.idsAt('after-commit')).toEqual([1]);
    expect(witness.idsAt('after-rollback')).toEqual([2]);
    expect(await savedOrders(orm)).toEqual([1, 10]);
  });

  it('publishes nothing for the failed attempts of @Retryable', async () => {
    const { orders, witness } = await shop();
    await orders.placeAtThirdAttempt();
    expect(witness.idsAt('after-commit')).toEqual([3]);
    expect(await savedOrders(orm)).toEqual([3]);
  });

  it('knows no transaction under NotSupported', async () => {
    const { host, announce, witness } = await shop();
    await host.withTransaction(async () => {
      const outside = host.withTransaction(Propagation.NotSupported, async () => announce(1));
      await expect(outside).rejects.toBeInstanceOf(NoTransactionError);
      announce(2);
    });
    expect(witness.idsAt('after-commit')).toEqual([2]);
  });

  it('lets a late event follow the outcome', async () => {
    const { host, announce, witness, idle } = await shop();
    const { opened, open } = latch();
    const stray = async (id: number) => void opened.then(() => announce(id));
    await host.withTransaction(() => stray(1));
    await host.withTransaction(() => stray(2).then(() => Promise.reject(boom))).catch(ignore);
    open();
    await idle();
    expect(witness.idsAt('after-commit')).toEqual([1]);
    expect(witness.idsAt('after-rollback')).toEqual([2]);
  });

  it.each(['default-1', 'caller'])('opens a new transaction in a task on %s', async (worker) => {
    const executor = { concurrency: 1, queueCapacity: 0, rejectionPolicy: 'caller-runs' } as const;
    const { app, host, orders, witness } = await shop({ executors: { default: executor } });
    const busy = latch();
    if (worker === 'caller') void app.get(TaskExecutor).submit(() => busy.opened);
    let task: Promise<unknown> | undefined;
    const placing = host.withTransaction(async () => {
      task = orders.placeLater(2);
      await orders.place(1);
      throw boom;
    });
    await expect(placing).rejects.toBe(boom);
    expect(await task).toBe(worker);
    busy.open();
    expect(witness.idsAt('after-commit')).toEqual([2]);
    expect(await savedOrders(orm)).toEqual([2]);
  });

  if (kind !== 'pglite') {
    it("fires RequiresNew at its own end, and keeps its listener's write", async () => {
      const { host, orders, witness } = await shop();
      witness.on['after-commit'] = () => orders.save(3);
      const placing = host.withTransaction(async () => {
        await orders.place(1);
        await host.withTransaction(Propagation.RequiresNew, () => orders.place(2));
        expect(witness.idsAt('after-commit')).toEqual([2]);
        throw boom;
      });
      await expect(placing).rejects.toBe(boom);
      expect(witness.idsAt('after-rollback')).toEqual([1]);
      expect(await savedOrders(orm)).toEqual([2, 3]);
    });
  }

  if (kind !== 'mariadb') {
    it('takes a swallowed SQL error for a rollback', async () => {
      const { host, orders, witness } = await shop();
      const work = () => orders.place(1).then(() => orders.save(1).catch(ignore));
      await expect(host.withTransaction(work)).rejects.toBeInstanceOf(UnexpectedRollbackError);
      expect(witness.idsAt('after-commit')).toEqual([]);
      expect(witness.idsAt('after-rollback')).toEqual([1]);
    });
  }

  it('keeps the ids of concurrent requests apart', async () => {
    const { cls, host, orders, witness } = await shop();
    const notified = new Map<number, string>();
    witness.on['after-commit'] = async (id) => {
      const rows = await orm.query(`SELECT id FROM orders WHERE id = ${id}`, host.tx);
      if (rows.length === 1) notified.set(id, cls.getId());
    };
    const place = (id: number) =>
      host.withTransaction(() => orders.place(id).then(() => id % 3 || Promise.reject(boom)));
    const ids = Array.from({ length: 90 }, (_, id) => id);
    await Promise.allSettled(ids.map((id) => cls.runWith({ [CLS_ID]: `r${id}` }, () => place(id))));
    expect(notified).toEqual(new Map(ids.filter((id) => id % 3).map((id) => [id, `r${id}`])));
  });
}
