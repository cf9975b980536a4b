import { causeChain } from 'nestjs-async/internal/codec';
import type { HandleDescription } from './transaction-adapter.js';
import { UnexpectedRollbackError } from './transaction.js';
import type { TransactionSql, TransactionSqlOptions } from './transaction.js';

/**
 * Asks the database whether a transaction can still commit. After an SQL error that the application
 * has caught, it may not, and yet the ORM would report a successful COMMIT.
 */
export interface CommitCheck {
  /** At the start of the transaction. */
  start?(): Promise<unknown>;
  /** Runs `write` only if it would be a part of the transaction. */
  guard<Result>(write: () => Promise<Result>, options?: TransactionSqlOptions): Promise<Result>;
  /** Before the before-commit callbacks, which may write. */
  beforeCallbacks?(): Promise<void>;
  /** A better error for a callback that failed only because the transaction was already lost. */
  explain?(error: unknown): Error | undefined;
  /**
   * Last before COMMIT.
   *
   * @param hasJustWritten whether the transaction's last statement was guarded, and succeeded
   */
  verify(hasJustWritten: boolean): Promise<void>;
}

export function commitCheckFor({
  sql,
  mysql,
  isActive,
  isHealthy,
}: HandleDescription): CommitCheck | undefined {
  if (sql) return new PostgresCheck(sql, isHealthy);
  return mysql && new MysqlCheck(mysql, isActive);
}

/** After any error, PostgreSQL refuses each statement and answers COMMIT with ROLLBACK. */
class PostgresCheck implements CommitCheck {
  constructor(
    private readonly sql: TransactionSql,
    private readonly isHealthy: (() => boolean) | undefined,
  ) {}

  guard<Result>(write: () => Promise<Result>): Promise<Result> {
    return write();
  }

  async verify(hasJustWritten: boolean): Promise<void> {
    if (hasJustWritten || this.isHealthy?.()) return;
    try {
      await this.sql.query('SELECT 1');
    } catch (cause) {
      throw cannotCommit(cause);
    }
  }

  explain(error: unknown): Error | undefined {
    // Sequelize keeps the driver's error as `parent`, and Prisma has its code in the message.
    const isRefusal = (
      link: { code?: string; message?: string; parent?: { code?: string } } | null,
    ): boolean =>
      [link?.code, link?.parent?.code].includes('25P02') || /`25P02`/.test(link?.message ?? '');
    return (causeChain(error) as object[]).some(isRefusal) ? cannotCommit(error) : undefined;
  }
}

function cannotCommit(cause: unknown): Error {
  return new UnexpectedRollbackError(
    'The transaction cannot commit and was rolled back. If the application caught an SQL ' +
      'error in it, rethrow that error or run the statement in a savepoint.',
    { cause },
  );
}

/**
 * A deadlock ends a MySQL transaction, and each later statement then commits by itself. MySQL has
 * no variable that tells, but a savepoint can be released only in the transaction that set it.
 */
class MysqlCheck implements CommitCheck {
  #isMarked = false;
  #lastTurn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly mysql: TransactionSql,
    private readonly isActive: (() => Promise<boolean>) | undefined,
  ) {}

  /** With `autocommit = 0` a new transaction follows the deadlock, so only an early mark finds it. */
  async start(): Promise<void> {
    if (this.isActive) return;
    await this.mysql.query('SAVEPOINT nestjs_async_start');
    this.#isMarked = true;
  }

  /** One at a time, because RELEASE also removes the savepoints that were set later. */
  guard<Result>(write: () => Promise<Result>, options?: TransactionSqlOptions): Promise<Result> {
    const check = (): unknown => options?.isSelfChecking || this.#requireActive(false);
    const turn = this.#lastTurn.then(check).then(write);
    this.#lastTurn = turn.catch(() => undefined);
    return turn;
  }

  beforeCallbacks(): Promise<void> {
    return this.guard(() => Promise.resolve());
  }

  async verify(hasJustWritten: boolean): Promise<void> {
    await this.#lastTurn;
    const isMarked = this.#isMarked;
    if (hasJustWritten && !isMarked) return;
    this.#isMarked = false;
    await this.#requireActive(isMarked);
  }

  async #requireActive(sinceStart: boolean): Promise<void> {
    let cause: unknown;
    try {
      if (await (this.isActive?.() ?? this.#releaseSavepoint(sinceStart))) return;
    } catch (error) {
      cause = error;
    }
    throw new UnexpectedRollbackError(
      'The database has already ended this transaction. If the application caught a deadlock in ' +
        'it, rethrow that error. A statement that commits by itself, such as TRUNCATE or ALTER ' +
        'TABLE, belongs outside of a transaction that has events or jobs.',
      { cause },
    );
  }

  async #releaseSavepoint(sinceStart: boolean): Promise<true> {
    if (!sinceStart) await this.mysql.query('SAVEPOINT nestjs_async_now');
    await this.mysql.query(`RELEASE SAVEPOINT nestjs_async_${sinceStart ? 'start' : 'now'}`);
    return true;
  }
}
