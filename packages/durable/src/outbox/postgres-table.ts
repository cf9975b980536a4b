import { AsyncConfigurationError } from 'nestjs-async';
import type { Command } from 'nestjs-async/internal/engine';
import { hasSqlState, identityQuery, quoteIdentifier } from 'nestjs-async/internal/sql';
import type { Database, Statements } from 'nestjs-async/internal/sql';
import type { Transaction } from 'nestjs-async/transactions';
import type { Deliver, OutboxTable } from './outbox.js';
import { BYTES_PER_TAKE, CONTROL_MARK, readRow, toText, type Row, type TakenRow } from './rows.js';

const MISSING_TABLE = '42P01';

const IS_DUE = '(not_before IS NULL OR not_before <= now())';
const COLUMNS =
  'seq, job, (extract(epoch FROM clock_timestamp() - written_at) * 1000)::float8 AS waited';

/** The table is mostly empty, so its statistics are wrong just when it is not. */
const BY_INDEX = { settings: { enable_seqscan: 'off' } };

export class PostgresOutboxTable implements OutboxTable {
  readonly dialect = 'sql';
  readonly isExclusive: boolean;
  readonly #table: string;

  private constructor(
    private readonly database: Database,
    schema: string,
    table: string,
    private readonly identity: { readonly sql: string; readonly value: string },
  ) {
    this.isExclusive = database.isSingleProcess;
    this.#table = `${quoteIdentifier(schema)}.${table}`;
  }

  /** The table must exist. `close` closes the database. */
  static async open(database: Database, schema: string, table: string): Promise<OutboxTable> {
    const sql = identityQuery(database, schema, table);
    const [row] = (await database.query<{ identity: string }>(sql)).rows;
    if (!row) {
      throw new AsyncConfigurationError(
        `The table ${schema}.${table} is missing, though ${schema}.migrations lists it. Restore it.`,
      );
    }
    return new PostgresOutboxTable(database, schema, table, { sql, value: row.identity });
  }

  async write(transaction: Transaction, commands: readonly Command[]): Promise<boolean> {
    try {
      // One text parameter, because every ORM passes that on unchanged.
      const { rows } = await transaction.sql!.query(
        `WITH target AS (${this.identity.sql}),
         written AS (
           INSERT INTO ${this.#table} (job)
           SELECT pg_catalog.unnest(pg_catalog.string_to_array($1::text, pg_catalog.chr(10)))
             FROM target WHERE identity = '${this.identity.value}')
         SELECT 1 FROM target WHERE identity = '${this.identity.value}'`,
        [commands.map(toText).join('\n')],
      );
      return rows.length > 0;
    } catch (error) {
      if (hasSqlState(error, MISSING_TABLE)) return false;
      throw error;
    }
  }

  async take(limit: number, deliver: Deliver): Promise<void> {
    // A transaction would hold PGlite's one connection, and there is no other relay to wait for.
    if (this.isExclusive) return this.#take(this.database, limit, deliver);
    const { rows } = await this.database.query(
      `SELECT seq FROM ${this.#table} WHERE ${IS_DUE} ORDER BY seq LIMIT 1`,
    );
    if (rows.length === 0) return;

    return this.database.transaction(async (tx) => {
      // A statement of its own, so that the next one sees what the previous relay has left.
      await tx.query('SELECT pg_advisory_xact_lock(hashtextextended($1, 0))', [this.#table]);
      await this.#take(tx, limit, deliver);
    }, BY_INDEX);
  }

  async #take(statements: Statements, limit: number, deliver: Deliver): Promise<void> {
    const { rows } = await statements.query<Row>(
      `SELECT ${COLUMNS} FROM ${this.#table} WHERE ${this.#isAmongOldest} ORDER BY seq`,
      [limit],
    );
    if (rows.length === 0) return;
    const delivered = (await deliver(rows.map(readRow))).map(({ seq }) => seq);
    await statements.query(`DELETE FROM ${this.#table} WHERE seq = ANY($1::bigint[])`, [delivered]);
  }

  async mentions(texts: readonly string[]): Promise<boolean> {
    const marks = [CONTROL_MARK, ...texts.map(toText)];
    const hasMark = marks.map((_, index) => `strpos(job, $${index + 1}) > 0`).join(' OR ');
    const select = `SELECT seq FROM ${this.#table} WHERE ${IS_DUE} AND (${hasMark}) LIMIT 1`;
    return (await this.database.query(select, marks)).rows.length > 0;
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
