import { Logger } from '@nestjs/common';
import { endsWithin } from 'nestjs-async/internal';
import { BACKEND_COLUMNS, MAX_UNKNOWN_STATES } from 'nestjs-async/internal/sql';
import { stateOfBackend, terminateBackend } from 'nestjs-async/internal/sql';
import type { Backend, Database, Queryable } from 'nestjs-async/internal/sql';
import type { BeginTransaction } from '../batch-options.js';

const CHECK_MILLIS = 2_000;
/** Checks in a row that find the server idle: before we ask it something, and before we give up. */
const IDLE_BEFORE_PING = 2;
const IDLE_BEFORE_FAILURE = 5;
/** A transaction that has not begun by then has got a dead connection, or waits for a busy pool. */
const CHECKS_TO_BEGIN = 3;

const logger = new Logger('BatchModule');

/** None of the user's work has run, so the transaction can simply be opened again. */
export class TransactionNotBegunError extends Error {
  override readonly name = 'TransactionNotBegunError';

  constructor() {
    super('BatchModule.transaction got no working connection. Its pool may be used up.');
  }
}

/**
 * One transaction of the application's ORM, which fails if its connection goes silent.
 *
 * We cannot see the ORM's socket, so we ask the server. If the server is idle, either the writer is
 * busy with something else or a statement got lost. A statement of our own tells the two apart.
 */
export class OrmTransaction {
  #entered: { backend: Backend; sql: Queryable } | undefined;
  #isWorking = false;
  #failure: Error | undefined;

  constructor(
    private readonly database: Database,
    private readonly begin: BeginTransaction,
    private readonly condition: string,
  ) {}

  /** The first statement, which tells us what to watch. Gives whether the condition holds. */
  async enter(sql: Queryable): Promise<boolean> {
    const { rows } = await sql.query<Record<keyof Backend, string>>(
      `SELECT ${BACKEND_COLUMNS} WHERE ${this.condition}`,
    );
    if (this.#failure) throw this.#failure;
    this.#entered = rows[0] && { backend: { pid: Number(rows[0].pid), began: rows[0].began }, sql };
    return rows.length > 0;
  }

  async run(work: (tx: unknown) => Promise<unknown>): Promise<unknown> {
    // PGlite has no connection that could go silent.
    if (this.database.isSingleProcess) return this.begin(work);
    const transaction = Promise.resolve(
      this.begin(async (tx) => {
        if (this.#failure) throw this.#failure;
        this.#isWorking = true;
        return work(tx).finally(() => (this.#isWorking = false));
      }),
    );
    let [checks, idleChecks, unknownChecks] = [0, 0, 0];
    while (!(await endsWithin(CHECK_MILLIS, transaction))) {
      if (!this.#entered) {
        if (++checks >= CHECKS_TO_BEGIN) throw this.#fail(new TransactionNotBegunError());
        continue;
      }
      const { backend, sql } = this.#entered;
      const state = await stateOfBackend(this.database, backend);
      unknownChecks = state === 'unknown' ? unknownChecks + 1 : 0;
      if (state === 'unknown' && unknownChecks < MAX_UNKNOWN_STATES) continue;
      idleChecks = state === 'working' ? 0 : idleChecks + 1;
      if (idleChecks === IDLE_BEFORE_PING && this.#isWorking) {
        const onAnswer = (): void => void (idleChecks = 0);
        sql.query('SELECT 1').then(onAnswer, onAnswer);
      }
      if (idleChecks < IDLE_BEFORE_FAILURE || (await endsWithin(0, transaction))) continue;
      // Its locks would hold up the next attempt.
      await terminateBackend(this.database, backend).catch(() => {});
      throw this.#fail(new Error('The connection of BatchModule.transaction stopped answering.'));
    }
    return transaction;
  }

  #fail(error: Error): Error {
    logger.warn(error.message);
    return (this.#failure = error);
  }
}
