import type { PGlite } from '@electric-sql/pglite';
import { mysqlPool, pgPool, postgresJs } from './drivers.js';
import { complete, connected, isMysql, POOL_SIZE } from './orm.js';
import type { Hook, ManualTransaction, Order, Orm, Rows } from './orm.js';

/** Lets each call of `saveEntity` have its own hook. */
function hooksById() {
  const hooks = new Map<number, Hook>();
  return {
    add: (order: Order, hook: Hook) => (hooks.set(order.id, hook), { ...order }),
    run: async ({ id }: Order) => void (await hooks.get(id)?.()),
  };
}

const ORDER_COLUMNS = { id: { type: 'int', primary: true }, code: { type: 'int' } } as const;

export async function openTypeOrm(url: string, version: '0.3' | '1' = '1'): Promise<Orm> {
  const { DataSource, EntitySchema } = await (version === '1'
    ? import('typeorm')
    : import('typeorm-0.3'));
  const { TransactionalAdapterTypeOrm } = await import('@nestjs-cls/transactional-adapter-typeorm');
  const type = isMysql(url) ? 'mariadb' : 'postgres';
  const entities = [new EntitySchema({ name: 'orders', columns: ORDER_COLUMNS })];
  const client = await new DataSource({ type, url, entities, poolSize: POOL_SIZE }).initialize();
  const hooks = hooksById();
  client.subscribers.push({ afterInsert: ({ entity }) => hooks.run(entity) });
  async function beginOn(runner, release: () => unknown): Promise<ManualTransaction> {
    await runner.startTransaction();
    return {
      handle: runner.manager,
      commit: () => runner.commitTransaction().finally(release),
      rollback: () => runner.rollbackTransaction().finally(release),
      savepoint: () => beginOn(runner, () => {}),
    };
  }
  return {
    client,
    begin: (run) => client.transaction(run),
    savepoint: (handle) => (run) => handle.transaction(run),
    beginManually() {
      const runner = client.createQueryRunner();
      return beginOn(runner, () => runner.release());
    },
    saveEntity: (order, hook, handle = client.manager) =>
      handle.save('orders', hooks.add(order, hook)),
    query: (text, handle = client.manager) => handle.query(text),
    adapter: () => connected(new TransactionalAdapterTypeOrm({ dataSourceToken: '' }), client),
    close: () => client.destroy(),
  };
}

export async function openPrisma(url: string, version: 6 | 7, isExtended = false) {
  const { createPrismaClient } = await import('../prisma/client.js');
  const { TransactionalAdapterPrisma } = await import('@nestjs-cls/transactional-adapter-prisma');
  const { client: plain, close } = createPrismaClient(url, POOL_SIZE, version);
  const client = isExtended ? plain.$extends({ client: { $shop: () => 'open' } }) : plain;
  const sqlFlavor = isMysql(url) ? 'mysql' : 'postgresql';
  return complete({
    client,
    begin: (run) => client.$transaction(run),
    savepoint: version === 7 ? (handle) => (run) => handle.$transaction(run) : undefined,
    query: async (text, handle = client) => await handle.$queryRawUnsafe(text),
    adapter: () =>
      connected(new TransactionalAdapterPrisma({ prismaInjectionToken: '', sqlFlavor }), client),
    close,
  });
}

async function overDrizzle(
  client,
  rowsOf: (result: unknown) => Rows,
  close: Orm['close'],
): Promise<Orm> {
  const { TransactionalAdapterDrizzleOrm: DrizzleAdapter } =
    await import('@nestjs-cls/transactional-adapter-drizzle-orm');
  // With the plugin's empty options, Drizzle sends PGlite a SET TRANSACTION that sets nothing.
  const options = {
    drizzleInstanceToken: '',
    defaultTxOptions: { isolationLevel: 'read committed' },
  };
  return {
    client,
    begin: (run) => client.transaction(run),
    savepoint: (handle) => (run) => handle.transaction(run),
    query: async (text, handle = client) => rowsOf(await handle.execute(text)),
    adapter: () => connected(new DrizzleAdapter(options), client),
    close,
  };
}

export async function openDrizzle(url: string, options?: object) {
  if (isMysql(url)) {
    const pool = await mysqlPool(url, options);
    const { drizzle } = await import('drizzle-orm/mysql2');
    return overDrizzle(
      drizzle(pool),
      ([rows]) => rows,
      () => pool.end(),
    );
  }
  const pool = await pgPool(url);
  const { drizzle } = await import('drizzle-orm/node-postgres');
  return overDrizzle(
    drizzle(pool),
    ({ rows }) => rows,
    () => pool.end(),
  );
}

export async function openDrizzleOnPostgresJs(url: string) {
  const sql = await postgresJs(url);
  const { drizzle } = await import('drizzle-orm/postgres-js');
  return overDrizzle(
    drizzle(sql),
    (rows) => [...rows],
    () => sql.end(),
  );
}

export async function openDrizzleOnPglite(db: PGlite) {
  const { drizzle } = await import('drizzle-orm/pglite');
  return overDrizzle(
    drizzle(db),
    ({ rows }) => rows,
    async () => {},
  );
}

export async function openKysely(
  url: string,
  driver?: 'postgres.js',
  version: '0.28' | '0.29' = '0.28',
  options?: object,
) {
  const { CamelCasePlugin, Kysely, MysqlDialect, PostgresDialect, sql } = await (version === '0.28'
    ? import('kysely')
    : import('kysely-0.29'));
  const { PostgresJSDialect } = await import('kysely-postgres-js');
  const dialect = driver
    ? new PostgresJSDialect({ postgres: await postgresJs(url) })
    : isMysql(url)
      ? new MysqlDialect({ pool: (await mysqlPool(url, options)).pool as never })
      : new PostgresDialect({ pool: await pgPool(url) });
  const client = new Kysely({ dialect, plugins: [new CamelCasePlugin()] });
  const savepointIn = (trx, name: string) => async (): Promise<ManualTransaction> => {
    const handle = await trx.savepoint(name).execute();
    const commit = () => handle.releaseSavepoint(name).execute();
    const rollback = () => handle.rollbackToSavepoint(name).execute().then(commit);
    return { handle, commit, rollback, savepoint: savepointIn(handle, `${name}x`) };
  };
  return complete({
    client,
    begin: (run) => client.transaction().execute(run),
    async beginManually() {
      const handle = await client.startTransaction().execute();
      const rollback = () => handle.rollback().execute();
      // Kysely keeps the connection after a failed COMMIT.
      const commit = () =>
        handle
          .commit()
          .execute()
          .catch((error) => rollback().then(() => Promise.reject(error)));
      return { handle, commit, rollback, savepoint: savepointIn(handle, 'x') };
    },
    query: async (text, handle = client) =>
      (await sql.raw<Rows[0]>(text).execute(handle.withoutPlugins())).rows,
    close: () => client.destroy(),
  });
}

async function beginOn(
  begin: (outer?: unknown) => Promise<unknown>,
  outer?: unknown,
): Promise<ManualTransaction> {
  const handle = await begin(outer);
  const savepoint = () => beginOn(begin, handle);
  return { handle, commit: () => handle.commit(), rollback: () => handle.rollback(), savepoint };
}

export async function openKnex(url: string, options?: object) {
  const { default: knex } = await import('knex');
  const pool = { min: 0, max: POOL_SIZE };
  const log = { warn: () => {} };
  const connection = options ? { uri: url, ...options } : url;
  const client = knex({ client: isMysql(url) ? 'mysql2' : 'pg', connection, pool, log });
  return complete({
    client,
    begin: (run) => client.transaction(run),
    savepoint: (handle) => (run) => handle.transaction(run),
    beginManually: () => beginOn((outer = client) => outer.transaction()),
    query: (text, handle = client) => handle.raw(text).then((result) => result.rows ?? result[0]),
    close: () => client.destroy(),
  });
}

export async function openSequelize(url: string, options: object = {}) {
  const { DataTypes, Sequelize } = await import('sequelize');
  const client = new Sequelize(url, { logging: false, pool: { max: POOL_SIZE }, ...options });
  const hooks = hooksById();
  const columns = { id: { type: DataTypes.INTEGER, primaryKey: true }, code: DataTypes.INTEGER };
  // Defined at its first use, which may come before or after the tracking.
  const orders = () =>
    client.models.orders ??
    client.define('orders', columns, { timestamps: false, hooks: { afterCreate: hooks.run } });
  return complete({
    client,
    saveEntity: (order, hook, transaction) =>
      orders().findOrCreate({ where: hooks.add(order, hook), transaction }),
    begin: (run) => client.transaction(run),
    savepoint: (transaction) => (run) => client.transaction({ transaction }, run),
    beginManually: () => beginOn((transaction) => client.transaction({ transaction })),
    async query(text, handle) {
      const transaction = handle === client ? undefined : handle;
      return (await client.query(text, { transaction }))[0] as Rows;
    },
    close: () => client.close(),
  });
}

export async function openMikroOrm(url: string, options: object = {}) {
  const { EntitySchema, MikroORM } = await (isMysql(url)
    ? import('@mikro-orm/mariadb')
    : import('@mikro-orm/postgresql'));
  const hooks = hooksById();
  const Order = new EntitySchema({ name: 'Order', tableName: 'orders', properties: ORDER_COLUMNS });
  const client = await MikroORM.init({
    clientUrl: url,
    entities: [Order],
    subscribers: [{ afterCreate: ({ entity }) => hooks.run(entity) }],
    pool: { min: 0, max: POOL_SIZE },
    ...options,
  });
  return complete({
    client,
    saveEntity(order, hook, em = client.em.fork()) {
      em.create(Order, hooks.add(order, hook));
      return em.flush();
    },
    begin: (run) => client.em.fork().transactional(run),
    savepoint: (handle) => (run) => handle.transactional(run),
    beginManually: () =>
      beginOn(async (outer) => {
        const em = client.em.fork();
        await em.begin({ ctx: outer?.getTransactionContext() });
        return em;
      }),
    query: (text, handle = client) => (handle === client ? client.em.fork() : handle).execute(text),
    close: () => client.close(true),
  });
}
