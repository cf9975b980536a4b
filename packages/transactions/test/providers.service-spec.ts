// An ORM that is a provider is tracked with no line of set-up, and as a guest.
import { PGlite } from '@electric-sql/pglite';
import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Inject, Injectable, Module, Scope, type Provider } from '@nestjs/common';
import { ContextIdFactory, LazyModuleLoader } from '@nestjs/core';
import { SequelizeModule } from '@nestjs/sequelize';
import { TypeOrmModule } from '@nestjs/typeorm';
import { ClsPluginTransactional, getTransactionHostToken } from '@nestjs-cls/transactional';
import { Propagation, type TransactionHost } from '@nestjs-cls/transactional';
import { PrismaPg } from '@prisma/adapter-pg';
import { withReplicas } from 'drizzle-orm/pg-core';
import mysql from 'mysql2';
import { Durable, DurableModule } from 'nestjs-async/durable';
import { runDurableJobs } from 'nestjs-async/testing';
import { currentTransaction, TransactionTrackingModule } from 'nestjs-async/transactions';
import { ClsModule } from 'nestjs-cls';
import pg from 'pg';
import { Sequelize } from 'sequelize-typescript';
import { DataSource, EntityManager } from 'typeorm';
import { boot, closeAfterTest } from '@nestjs-async/test-support';
import { useMariaDb, usePostgres } from '@nestjs-async/test-support/databases';
import * as orms from '@nestjs-async/test-support/orms';
import { prismaClientClass } from '@nestjs-async/test-support/prisma/client';
import { boom, bootWithEvents, ignore, insertOrder } from '@nestjs-async/test-support/shop';
import { provide } from './contract-suite.js';

const url = usePostgres();
const mariaDbUrl = useMariaDb();

beforeEach(() => void jest.restoreAllMocks());

const isKnown = async () => currentTransaction() !== undefined;
const bootTracking = (...providers: Provider[]) =>
  boot({ imports: [TransactionTrackingModule], providers });
const openKnex = async () => closeAfterTest(await orms.openKnex(url())).client;

describe('the usual providers', () => {
  it('TypeOrmModule: the job of a rolled-back order never runs', async () => {
    const charged: number[] = [];
    class Payments {
      @Durable()
      async charge(id: number) {
        charged.push(id);
      }
    }
    const imports = [
      DurableModule.forRoot({ database: url(), workers: false }),
      TypeOrmModule.forRoot({ type: 'postgres', url: url() }),
    ];
    const { app } = await boot({ imports, providers: [Payments] });
    const payments = app.get(Payments);
    await app.get(DataSource).transaction(() => payments.charge(1));
    const placing = app.get(EntityManager).transaction(async () => {
      await payments.charge(2);
      throw boom;
    });
    await expect(placing).rejects.toBe(boom);
    await runDurableJobs(app);
    expect(charged).toEqual([1]);
  });

  it('SequelizeModule', async () => {
    const imports = [SequelizeModule.forRoot({ dialect: 'postgres', uri: url(), logging: false })];
    const { app } = await bootWithEvents({ imports });
    expect(await app.get(Sequelize).transaction(isKnown)).toBe(true);
  });

  it.each([6, 7] as const)('a PrismaService of Prisma %i, and what it extends', async (version) => {
    const PrismaClient = prismaClientClass('postgresql', version);
    const options = () => ({ adapter: new PrismaPg({ connectionString: url() }) });
    class PrismaService extends PrismaClient {
      readonly extended = this.$extends({});
      constructor() {
        super(options());
      }
    }
    class ExtendedService {
      constructor() {
        return new PrismaClient(options()).$extends({});
      }
    }
    const { app } = await bootTracking(PrismaService, ExtendedService);
    const service = app.get(PrismaService);
    for (const client of [service, service.extended, app.get(ExtendedService)]) {
      expect(await client.$transaction(isKnown).finally(() => client.$disconnect())).toBe(true);
    }
  });

  it("Drizzle's withReplicas", async () => {
    const { client } = closeAfterTest(await orms.openDrizzle(url()));
    const { app } = await bootTracking({ provide: 'db', useValue: withReplicas(client, [client]) });
    expect(await app.get('db').transaction(isKnown)).toBe(true);
  });

  it('a PGlite', async () => {
    const db = closeAfterTest(new PGlite());
    await provide(db);
    expect(await db.transaction(isKnown)).toBe(true);
  });
});

describe('@nestjs-cls/transactional, with no line', () => {
  async function bootHosts(open) {
    const both = [closeAfterTest(await open(url())), closeAfterTest(await open(url()))];
    const names = ['shop', 'billing'];
    const plugins = both.map(
      (orm, at) =>
        new ClsPluginTransactional({ adapter: orm.adapter(), connectionName: names[at] }),
    );
    const { app } = await boot({
      imports: [TransactionTrackingModule, ClsModule.forRoot({ global: true, plugins })],
      providers: both.map(({ client }, at) => ({ provide: names[at], useValue: client })),
    });
    return names.map((name) => app.get<TransactionHost>(getTransactionHostToken(name)));
  }

  it.each(orms.POSTGRES_ORMS.filter(({ isPool }) => !isPool))(
    '$name: NotSupported leaves the transactions of its own database, and no other',
    async ({ open }) => {
      const [shop, billing] = await bootHosts(open);
      const suspended = (host) =>
        host.withTransaction(Propagation.NotSupported, async () => currentTransaction());
      await shop.withTransaction(async () => {
        const own = currentTransaction();
        expect([own?.isOpen, await suspended(shop)]).toEqual([true, undefined]);
        expect(
          await shop.withTransaction(Propagation.RequiresNew, () => suspended(shop)),
        ).toBeUndefined();
        expect((await billing.withTransaction(() => suspended(billing))) === own).toBe(true);
      });
    },
  );
});

describe('before the first use', () => {
  it.each<[string, (db: unknown) => Provider]>([
    ['a value', (db) => ({ provide: 'db', useValue: db })],
    ['a promise', (db) => ({ provide: 'db', useValue: Promise.resolve(db) })],
    ['a factory', (db) => ({ provide: 'db', useFactory: () => db })],
    ['an async factory', (db) => ({ provide: 'db', useFactory: async () => db })],
    ['a transient one', (db) => ({ provide: 'db', useFactory: () => db, scope: Scope.TRANSIENT })],
  ])('of %s, in a constructor, a factory and onModuleInit', async (_, providerOf) => {
    const uses: Promise<boolean>[] = [];
    @Injectable()
    class Early {
      constructor(@Inject('db') private readonly db) {
        uses.push(db.transaction(isKnown));
      }

      onModuleInit() {
        uses.push(this.db.transaction(isKnown));
      }
    }
    const useFactory = (db) => void uses.push(db.transaction(isKnown));
    @Module({
      providers: [
        providerOf(await openKnex()),
        Early,
        { provide: 'use', inject: ['db'], useFactory },
      ],
    })
    class DatabaseModule {}
    // Its options come late, and the tracking must not wait for them.
    const durable = DurableModule.forRootAsync({
      useFactory: () => Promise.all(uses).then(() => ({ database: url(), workers: false })),
    });
    await boot({ imports: [DatabaseModule, durable] });
    expect(await Promise.all(uses)).toEqual([true, true, true]);
  });

  it('of a lazy module', async () => {
    const db = await openKnex();
    const use = { provide: 'use', inject: ['db'], useFactory: (db) => db.transaction(isKnown) };
    @Module({ providers: [{ provide: 'db', useFactory: () => db }, use] })
    class Reports {}
    const { app } = await bootTracking();
    expect((await app.get(LazyModuleLoader).load(() => Reports)).get('use')).toBe(true);
  });

  it('of a request', async () => {
    const tenants = [await openKnex(), await openKnex()];
    const useFactory = () => tenants.pop();
    const { app } = await bootTracking({ provide: 'db', scope: Scope.REQUEST, useFactory });
    while (tenants.length > 0) {
      const db = await app.resolve('db', ContextIdFactory.create());
      expect(await db.transaction(isKnown)).toBe(true);
    }
  });

  it('when it is the tracking that is loaded lazily, and only in that application', async () => {
    const [ours, theirs] = [await openKnex(), await openKnex()];
    const { app } = await boot({ providers: [{ provide: 'db', useFactory: () => ours }] });
    expect(await ours.transaction(isKnown)).toBe(false);
    await app.get(LazyModuleLoader).load(() => TransactionTrackingModule);
    await boot({ providers: [{ provide: 'db', useFactory: () => theirs }] });
    expect([await ours.transaction(isKnown), await theirs.transaction(isKnown)]).toEqual([
      true,
      false,
    ]);
  });
});

const TRACKABLE = (entries: orms.OrmEntry[]) => entries.filter(({ isPool }) => !isPool);

/** What reaches the drivers that have a prototype to spy on. */
async function statementsOf(work: () => Promise<unknown>) {
  const spies = [pg.Client, mysql.Connection].map(({ prototype }) =>
    jest.spyOn(prototype, 'query'),
  );
  await work();
  const sent = spies.flatMap(({ mock }) =>
    mock.calls.map(([sent]) => sent.text ?? sent.sql ?? sent),
  );
  spies.forEach((spy) => spy.mockRestore());
  // Some libraries number their savepoints and their transactions.
  return sent.map((text) => text.replace(/[\da-f-]{32,}|\d+/g, '#'));
}

describe.each([
  [
    'PostgreSQL',
    url,
    TRACKABLE(orms.POSTGRES_ORMS).filter(({ name }) => !/postgres\.js/.test(name)),
  ],
  [
    'MariaDB',
    mariaDbUrl,
    orms.MARIADB_ORMS.filter(({ name }) => /TypeORM|Drizzle|Kysely|Knex|Sequelize/.test(name)),
  ],
] as const)('as a guest on %s', (_, source, entries) => {
  it.each(entries)('$name sends the same statements as before', async ({ open }) => {
    const orm = closeAfterTest(await open(source()));
    const work = async () => {
      await orm.begin(async (tx) => {
        await orm.query('DELETE FROM orders', tx);
        await orm.savepoint(tx)((inner) => orm.query(insertOrder(1), inner));
      });
      await orm.begin(() => Promise.reject(boom)).catch(ignore);
      await (await orm.beginManually?.())?.commit();
      await orm.saveEntity?.({ id: 2, code: 2 }, ignore);
    };
    await work();
    const untracked = await statementsOf(work);
    await provide(orm.client);
    expect(await orm.begin(isKnown)).toBe(true);
    expect(untracked.length).toBeGreaterThan(7);
    expect(await statementsOf(work)).toEqual(untracked);
  });
});

describe('as a guest', () => {
  it('lets a savepoint of a transaction that began before the tracking pass', async () => {
    const orm = closeAfterTest(await orms.openSequelize(url()));
    const tx = await orm.beginManually!();
    await provide(orm.client);
    expect(await orm.savepoint(tx.handle)(isKnown)).toBe(false);
    await (await tx.savepoint()).commit();
    await tx.commit();
  });

  it("keeps the events of Knex's transaction", async () => {
    const db = await openKnex();
    await provide(db);
    const heard: string[] = [];
    await db.transaction((trx) => trx.raw('SELECT 7')).on('query', ({ sql }) => heard.push(sql));
    expect(heard).toContain('SELECT 7');
  });

  it('makes MikroORM flush no more often', async () => {
    const beforeFlush = jest.fn();
    const orm = closeAfterTest(await orms.openMikroOrm(url(), { subscribers: [{ beforeFlush }] }));
    await provide(orm.client);
    expect(await orm.begin(isKnown)).toBe(true);
    expect(beforeFlush).toHaveBeenCalledTimes(1);
  });
});

it.each(orms.POSTGRES_ORMS.filter(({ name }) => /^(TypeORM|Prisma|Knex|MikroORM)$/.test(name)))(
  '$name: a write at the commit takes the place of the check',
  async ({ open }) => {
    const orm = closeAfterTest(await open(url()));
    await provide(orm.client);
    const sent = await statementsOf(() =>
      orm.begin(async () => {
        const transaction = currentTransaction()!;
        transaction.writeAtCommit(() => transaction.sql!.query('DELETE FROM orders'));
      }),
    );
    expect(
      sent
        .slice(sent.findIndex((text) => /^(BEGIN|START)/.test(text)) + 1)
        .map((text) => text.replace(';', '')),
    ).toEqual(['DELETE FROM orders', 'COMMIT']);
  },
);
