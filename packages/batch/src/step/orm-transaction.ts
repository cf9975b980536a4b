import { Logger } from '@nestjs/common';
import { endsWithin } from 'nestjs-async/internal';
import { isBackendWorking, terminateBackend } from 'nestjs-async/internal/sql';
import type { Database, Queryable } from 'nestjs-async/internal/sql';
import type { BeginTransaction } from '../batch-options.js';
import type { Backend } from '../repository/step-store.js';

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
 * Fails one transaction of the application's ORM if its connection goes silent.
 *
 * We cannot see the ORM's socket, so we ask the server. If the server is idle, either the writer is
 * busy with something else or a statement got lost. A statement of our own tells the two apart.
 */
export class SilenceWatch {
  #entered: { backend: Backend; sql: Queryable } | undefined;
  #isWorking = false;
  #failure: Error | undefined;

  constructor(private readonly database: Database) {}

  /** Call it after the first statement. It throws if we have given up on the transaction. */
  enter(backend: Backend, sql: Queryable): void {
    if (this.#failure) throw this.#failure;
    this.#entered = { backend, sql };
  }

  async run(begin: BeginTransaction, work: (tx: unknown) => Promise<unknown>): Promise<unknown> {
    const transaction = Promise.resolve(
      begin(async (tx) => {
        if (this.#failure) throw this.#failure;
        this.#isWorking = true;
        return work(tx).finally(() => (this.#isWorking = false));
      }),
    );
    let [checks, idleChecks] = [0, 0];
    while (!(await endsWithin(CHECK_MILLIS, transaction))) {
      if (!this.#entered) {
        if (++checks >= CHECKS_TO_BEGIN) throw this.#fail(new TransactionNotBegunError());
        continue;
      }
      const { backend, sql } = this.#entered;
      idleChecks = (await isBackendWorking(this.database, backend)) ? 0 : idleChecks + 1;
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
