import { AsyncConfigurationError } from 'nestjs-async';
import { isOutage, quoteIdentifier } from 'nestjs-async/internal/sql';
import type { Database, Statements } from 'nestjs-async/internal/sql';
import type { Transaction } from 'nestjs-async/transactions';
import type { NewJob } from 'nestjs-async/internal/engine';
import type { OutboxTable } from './outbox.js';
import { BYTES_PER_TAKE, readRow, toText, type Row, type TakenRow } from './rows.js';

/** Part of released migrations: never change what it gives. */
export function outboxTableSql(quotedSchema: string, table: string): string {
  return `
CREATE TABLE ${quotedSchema}.${table} (
  seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  job text NOT NULL,
  written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  not_before timestamptz
  -- To shorten the file, a vacuum would lock the application's transactions out.
) WITH (vacuum_truncate = false);
DO $identity$ BEGIN
  EXECUTE format('COMMENT ON TABLE ${quotedSchema}.${table} IS %L', 'nestjs-async ' || gen_random_uuid());
END $identity$;
`;
}

const IS_DUE = '(not_before IS NULL OR not_before <= now())';
const COLUMNS =
  'seq, job, (extract(epoch FROM clock_timestamp() - written_at) * 1000)::float8 AS waited';

/** The table is mostly empty, so its statistics are wrong just when it is not. */
const BY_INDEX = { settings: { enable_seqscan: 'off' } };

type Deliver = (rows: readonly TakenRow[], within: Statements) => Promise<unknown>;

export class PostgresOutboxTable implements OutboxTable<Statements> {
  /** An SQL condition: `take` has work. */
  readonly hasRowsSql: string;
  readonly #table: string;

  private constructor(
    private readonly database: Database,
    schema: string,
    table: string,
    private readonly identity: { readonly sql: string; readonly value: string },
    private readonly takesAlone: boolean,
  ) {
    this.#table = `${quoteIdentifier(schema)}.${table}`;
    this.hasRowsSql = `(SELECT seq FROM ${this.#table} WHERE ${IS_DUE} ORDER BY seq LIMIT 1) IS NOT NULL`;
  }

  /**
   * The table must exist. `close` closes the database.
   *
   * @param isInbox its rows are delivered through the transaction that takes them
   */
  static async open(
    database: Database,
    schema: string,
    table: string,
    { isInbox = false } = {},
  ): Promise<PostgresOutboxTable> {
    // The id in the comment outlasts a restart and a failover. The rest tells a database from its
    // copy. Only catalogs are read, which cannot fail and so cannot abort the caller's transaction.
    const copy = database.isSingleProcess
      ? 'extract(epoch FROM pg_postmaster_start_time())'
      : 'pg_catalog.current_database()';
    const sql = `
      SELECT pg_catalog.md5(pg_catalog.concat(pg_catalog.obj_description(c.oid, 'pg_class'), ${copy})) AS identity
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
       WHERE n.nspname = '${schema}' AND c.relname = '${table}'`;
    const [row] = (await database.query<{ identity: string }>(sql)).rows;
    if (!row) {
      throw new AsyncConfigurationError(
        `The table ${schema}.${table} is missing, though ${schema}.migrations lists it. Restore it.`,
      );
    }
    const identity = { sql, value: row.identity };
    const takesAlone = database.isSingleProcess && !isInbox;
    return new PostgresOutboxTable(database, schema, table, identity, takesAlone);
  }

  async joins({ sql }: Transaction): Promise<boolean> {
    const answer = await sql?.query<{ identity: string }>(this.identity.sql);
    return answer?.rows[0]?.identity === this.identity.value;
  }

  async write(transaction: Transaction, jobs: readonly NewJob[]): Promise<void> {
    // One text parameter, because every ORM passes that on unchanged.
    await transaction.sql!.query(
      `INSERT INTO ${this.#table} (job)
       SELECT pg_catalog.unnest(pg_catalog.string_to_array($1::text, pg_catalog.chr(10)))`,
      [jobs.map(toText).join('\n')],
    );
  }

  /** `within` is the transaction that deletes the rows. */
  async take(limit: number, deliver: Deliver): Promise<void> {
    if (this.takesAlone) return this.#takeAlone(limit, deliver);
    const check = await this.database.query(`SELECT WHERE ${this.hasRowsSql}`);
    if (check.rows.length === 0) return;

    return this.database.transaction(async (tx) => {
      // A statement of its own, so that the next one sees what the previous relay has left.
      await tx.query('SELECT pg_advisory_xact_lock(hashtextextended($1, 0))', [this.#table]);
      const { rows } = await tx.query<Row>(
        `WITH taken AS (DELETE FROM ${this.#table} WHERE ${this.#isAmongOldest} RETURNING ${COLUMNS})
         SELECT * FROM taken ORDER BY seq`,
        [limit],
      );
      if (rows.length > 0) await deliver(rows.map(readRow), tx);
    }, BY_INDEX);
  }

  /** `take` with no transaction and no turns, which would hold PGlite's one connection. */
  async #takeAlone(limit: number, deliver: Deliver): Promise<void> {
    const { rows } = await this.database.query<Row>(
      `SELECT ${COLUMNS} FROM ${this.#table} WHERE ${this.#isAmongOldest} ORDER BY seq`,
      [limit],
    );
    if (rows.length === 0) return;
    await deliver(rows.map(readRow), this.database);
    const taken = rows.map(({ seq }) => seq);
    await this.database.query(`DELETE FROM ${this.#table} WHERE seq = ANY($1::bigint[])`, [taken]);
  }

  async postpone({ seq }: TakenRow, delay: number): Promise<void> {
    await this.database.query(
      `UPDATE ${this.#table} SET not_before = now() + $2::float8 * interval '1 millisecond' WHERE seq = $1`,
      [seq, delay],
    );
  }

  async backlog(): Promise<number> {
    const { rows } = await this.database.query<{ count: number }>(
      `SELECT count(*)::float8 AS count FROM ${this.#table}`,
    );
    return rows[0]!.count;
  }

  async clear(): Promise<void> {
    await this.database.query(`DELETE FROM ${this.#table}`);
  }

  isOutage(error: unknown): boolean {
    return isOutage(error);
  }

  close(): Promise<void> {
    return this.database.close();
  }

  /** No cursor is kept, because a lower `seq` can commit later. `$1` is the limit. */
  get #isAmongOldest(): string {
    return `seq = ANY (ARRAY(
      SELECT seq FROM (
        SELECT seq, sum(size) OVER (ORDER BY seq) - size AS before
          FROM (SELECT seq, octet_length(job) AS size FROM ${this.#table}
                 WHERE ${IS_DUE} ORDER BY seq LIMIT $1) oldest
      ) sized WHERE before < ${BYTES_PER_TAKE}))`;
  }
}
