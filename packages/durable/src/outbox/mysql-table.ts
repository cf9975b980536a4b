import { createHash } from 'node:crypto';
import { batchesOf } from 'nestjs-async/internal';
import { causeChain, messageOf } from 'nestjs-async/internal/codec';
import type { Command } from 'nestjs-async/internal/engine';
import { DatabaseTimeoutError } from 'nestjs-async/internal/sql';
import type { Transaction } from 'nestjs-async/transactions';
import { errnoOf, inMysqlSession, type MysqlPool, type MysqlSession } from './mysql-session.js';
import type { Deliver, OutboxTable } from './outbox.js';
import { BYTES_PER_TAKE, CONTROL_MARK, readRow, type TakenRow } from './rows.js';

/** No such database, and no such table. */
const MISSING_ERRNOS = [1049, 1146];
/** A subquery has more than one row, which `write` provokes. */
const REFUSED_ERRNO = 1242;

const IS_DUE = '(not_before IS NULL OR not_before <= UTC_TIMESTAMP(3))';

const TURN_WAIT_SECONDS = 4;
/** The server ends a relay's connection, and with it its turn, when it is idle for this long. */
const IDLE_SECONDS = 8;

export interface MysqlLocation {
  /** With its database, and quoted. */
  readonly table: string;
  /** A query that gives `identity` on the server that has this very table. */
  readonly identitySql: string;
  readonly identity: string;
  readonly isMariaDb: boolean;
}

export class MysqlOutboxTable implements OutboxTable {
  readonly dialect = 'mysql';
  readonly isExclusive = false;
  readonly #table: string;
  readonly #lockName: string;

  constructor(
    private readonly pool: MysqlPool,
    private readonly location: MysqlLocation,
  ) {
    this.#table = location.table;
    const digest = createHash('sha256').update(location.table).digest('hex');
    this.#lockName = `nestjs-async ${digest.slice(0, 32)}`;
  }

  async write(transaction: Transaction, commands: readonly Command[]): Promise<boolean> {
    const { identitySql, identity, isMariaDb } = this.location;
    // After a deadlock, a row would commit by itself. Only MariaDB can tell that within the statement.
    const orIsLost = '/*M! OR NOT @@in_transaction */';
    // An INSERT gives no rows. So on another server this subquery has two, which fails it in any mode.
    const zeroIfHere = `(SELECT 0 UNION ALL SELECT 0 FROM DUAL WHERE NOT (${identitySql}) <=> '${identity}' ${orIsLost})`;
    const all = commands.map((command) => Buffer.from(JSON.stringify(command)));
    try {
      for (const group of batchesOf(all, ({ length }) => length, { maxBytes: BYTES_PER_TAKE })) {
        // Drivers escape values with backslashes, which NO_BACKSLASH_ESCAPES would keep.
        const rows = group.map(({ length }, index) => {
          const size = index === 0 ? `${length} + ${zeroIfHere}` : length;
          return `(FROM_BASE64(?), ${size}, UTC_TIMESTAMP(3))`;
        });
        await transaction.mysql!.query(
          `INSERT INTO ${this.#table} (job, size, written_at) VALUES ${rows.join(', ')}`,
          group.map((bytes) => bytes.toString('base64')),
          { isSelfChecking: isMariaDb },
        );
      }
      return true;
    } catch (error) {
      if (!hasErrno(error, [...MISSING_ERRNOS, REFUSED_ERRNO])) throw error;
      // The check before this statement throws if the cause was a lost transaction.
      if (isMariaDb) await transaction.mysql!.query('DO 0');
      return false;
    }
  }

  take(limit: number, deliver: Deliver): Promise<void> {
    return inMysqlSession(this.pool, async (session) => {
      if ((await this.#oldest(session, 1)).length === 0) return;

      return this.#inTurn(session, async () => {
        const seqs = await this.#oldest(session, limit);
        if (seqs.length === 0) return;
        const rows = await session.query(
          `SELECT seq, job, TIMESTAMPDIFF(MICROSECOND, written_at, UTC_TIMESTAMP(3))
             FROM ${this.#table} WHERE seq IN (${seqs.join(', ')}) ORDER BY seq`,
        );
        const taken = rows.map(([seq, job, micros]) =>
          readRow({ seq: seq!, job: job!, waited: Number(micros) / 1e3 }),
        );
        const delivered = await deliver(taken);
        if (delivered.length === 0) return;
        // For `IN`, MySQL may scan a small table, and would wait at each row that is not committed.
        await session.query(
          `DELETE outbox FROM (${delivered.map(({ seq }) => `SELECT ${seq} AS seq`).join(' UNION ALL ')}) taken
           STRAIGHT_JOIN ${this.#table} outbox FORCE INDEX (PRIMARY) ON outbox.seq = taken.seq`,
        );
        await session.query('COMMIT');
      });
    });
  }

  async mentions(texts: readonly string[]): Promise<boolean> {
    const hasMark = [CONTROL_MARK, ...texts.map((text) => JSON.stringify(text))]
      .map((mark) => `INSTR(job, X'${Buffer.from(mark).toString('hex')}') > 0`)
      .join(' OR ');
    const select = `SELECT seq FROM ${this.#table} WHERE ${IS_DUE} AND (${hasMark}) LIMIT 1`;
    return (await inMysqlSession(this.pool, (session) => session.query(select))).length > 0;
  }

  postpone({ seq }: TakenRow, delay: number): Promise<void> {
    return this.#change(
      `UPDATE ${this.#table} SET not_before = UTC_TIMESTAMP(3) + INTERVAL ${Math.ceil(delay) * 1e3} MICROSECOND
        WHERE seq = ${seq}`,
    );
  }

  async backlog(): Promise<number> {
    const count = `SELECT COUNT(*) FROM ${this.#table}`;
    const rows = await inMysqlSession(this.pool, (session) => session.query(count));
    return Number(rows[0]![0]);
  }

  clear(): Promise<void> {
    // `sql_safe_updates` demands a condition.
    return this.#change(`DELETE FROM ${this.#table} WHERE seq > 0`);
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  #change(sql: string): Promise<void> {
    return inMysqlSession(this.pool, async (session) => {
      await session.query(sql);
      await session.query('COMMIT');
    });
  }

  /** No cursor is kept, because a lower `seq` can commit later. */
  async #oldest(session: MysqlSession, limit: number): Promise<string[]> {
    const rows = await session.query(
      `SELECT seq, size FROM ${this.#table} WHERE ${IS_DUE} ORDER BY seq LIMIT ${limit}`,
    );
    const seqs: string[] = [];
    let total = 0;
    for (const [seq, size] of rows) {
      seqs.push(seq!);
      total += Number(size);
      if (total >= BYTES_PER_TAKE) break;
    }
    return seqs;
  }

  /** A named lock, since a locking read would wait for the application's uncommitted rows. */
  async #inTurn<Result>(session: MysqlSession, work: () => Promise<Result>): Promise<Result> {
    const [before] = await session.query('SELECT @@wait_timeout, @@sql_safe_updates + 0');
    const [idleSeconds, safeUpdates] = before!;
    await session.query(`SET SESSION wait_timeout = ${IDLE_SECONDS}, sql_safe_updates = 0`);
    try {
      const lock = `SELECT GET_LOCK('${this.#lockName}', ${TURN_WAIT_SECONDS})`;
      const [isGranted] = (await session.query(lock))[0]!;
      if (isGranted !== '1') {
        throw new DatabaseTimeoutError('Another process is still relaying the outbox.');
      }
      return await work();
    } finally {
      await session.cleanUp(`DO RELEASE_LOCK('${this.#lockName}')`);
      await session.cleanUp(
        `SET SESSION wait_timeout = ${idleSeconds}, sql_safe_updates = ${safeUpdates}`,
      );
    }
  }
}

/** Sequelize keeps the driver's error as `parent`, and Prisma has its number in the message. */
function hasErrno(error: unknown, errnos: readonly number[]): boolean {
  return causeChain(error).some((link) => {
    const errno = errnoOf(link) || errnoOf((Object(link) as { parent?: unknown }).parent);
    return errnos.some((each) => errno === each || messageOf(link).includes(`\`${each}\``));
  });
}
