import type { TransactionSql } from './transaction.js';

/** What we can tell from the object that an ORM hands to a transaction's callback. */
export interface HandleInfo {
  /** The same for a transaction and its savepoints, and for no other open transaction. */
  readonly connection: unknown;
  readonly sql: TransactionSql | undefined;
  readonly mysql?: TransactionSql | undefined;
  readonly utcOffset?: (date: Date) => number;
}

type Rows = Promise<unknown[]>;

/** The members by which handles are recognised. No ORM is imported: each of them is optional. */
interface Handle extends Partial<TransactionSql> {
  // pg and PGlite
  escapeLiteral?: unknown;
  exec?: unknown;
  sql?: unknown;
  // mysql2
  beginTransaction?: unknown;
  // TypeORM
  queryRunner?: QueryRunner;
  manager?: { queryRunner?: QueryRunner };
  // Prisma
  $queryRawUnsafe?(text: string, ...values: unknown[]): Rows;
  _activeProvider?: string;
  [PRISMA_SCOPE]?: { txId?: string };
  // Drizzle
  session?: DrizzleSession;
  dialect?: { escapeParam?(index: number): string };
}

interface QueryRunner {
  dataSource?: { options: { type: string } };
  /** The name of `dataSource` before TypeORM 1.0. */
  connection?: { options: { type: string } };
  query(text: string, values: unknown[], isStructured: true): Promise<{ records: unknown[] }>;
}

interface DrizzleSession {
  client?: Handle;
  prepareQuery?(query: { sql: string; params: unknown[] }): {
    execute(): Promise<unknown[] | { rows: unknown[] }>;
  };
}

const PRISMA_SCOPE: unique symbol = Symbol.for('prisma.client.transaction.scope_context');

export function inspectHandle(given: unknown): HandleInfo {
  const handle = (given ?? {}) as Handle;
  return (
    prisma(handle) ??
    typeOrm(handle) ??
    drizzle(handle) ??
    mysql2(handle) ?? {
      connection: handle,
      sql: driverSql(handle),
      utcOffset: handle.exec ? () => 0 : undefined,
    }
  );
}

function sqlFrom(query: (text: string, values: unknown[]) => Rows): TransactionSql {
  return {
    query: async <Row>(text: string, values: readonly unknown[] = []) => ({
      rows: (await query(text, [...values])) as Row[],
    }),
  };
}

function driverSql(handle: Handle | undefined): TransactionSql | undefined {
  const isPostgres = handle?.escapeLiteral ?? (handle?.exec && handle.sql);
  return isPostgres && handle?.query ? (handle as TransactionSql) : undefined;
}

function prisma(handle: Handle): HandleInfo | undefined {
  if (!handle.$queryRawUnsafe) return undefined;
  const sql = sqlFrom((text, values) => handle.$queryRawUnsafe!(text, ...values));
  return {
    connection: handle[PRISMA_SCOPE]?.txId ?? handle,
    sql: handle._activeProvider?.startsWith('postgres') ? sql : undefined,
    utcOffset: () => 0,
  };
}

function typeOrm(handle: Handle): HandleInfo | undefined {
  const runner = handle.queryRunner ?? handle.manager?.queryRunner;
  if (!runner) return undefined;
  // The plain result has another shape for UPDATE and DELETE.
  const sql = sqlFrom(async (text, values) => (await runner.query(text, values, true)).records);
  const type = (runner.dataSource ?? runner.connection)?.options.type;
  return {
    connection: runner,
    sql: type === 'postgres' ? sql : undefined,
    mysql: type === 'mysql' || type === 'mariadb' ? sql : undefined,
  };
}

function mysql2(handle: Handle): HandleInfo | undefined {
  if (!handle.beginTransaction) return undefined;
  const mysql = sqlFrom(async (text, values) => {
    const [result] = (await handle.query!(text, values)) as unknown as [unknown];
    return Array.isArray(result) ? (result as unknown[]) : [];
  });
  return { connection: handle, sql: undefined, mysql };
}

function drizzle({ session, dialect }: Handle): HandleInfo | undefined {
  if (!session?.prepareQuery) return undefined;
  if (dialect?.escapeParam?.(0) !== '$1') return { connection: session, sql: undefined };
  const throughDrizzle = sqlFrom(async (sql, params) => {
    const result = await session.prepareQuery!({ sql, params }).execute();
    return Array.isArray(result) ? result : result.rows;
  });
  // The driver comes first: Drizzle leaves dates as text, and prints parameters in its errors.
  return {
    connection: session,
    sql: driverSql(session.client) ?? throughDrizzle,
    utcOffset: () => 0,
  };
}
