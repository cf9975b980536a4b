import type { PGlite } from '@electric-sql/pglite';
import type { PGliteLike, Queryable } from './database-source.js';
import type { Database, StatementOptions, Statements, Unlisten } from './database.js';
import type { UserOptions, UserWork } from './database.js';
import { DEFAULT_TIMEOUT, pause, startDeadline } from './deadline.js';
import { DatabaseTimeoutError, rolledBack } from './errors.js';
import { Reply, SYNC, type DataRow, type RowDescription, type Wire } from './protocol.js';
import { quoteIdentifier } from './quote.js';
import { peekAt, runStatement, runTransaction } from './session.js';
import { Semaphore } from './semaphore.js';

const USER_WAIT = 30_000;

function behindTransaction(): Error {
  return new DatabaseTimeoutError(
    'PGlite has one connection, and an open transaction is holding it. If that transaction is ' +
      'waiting for this call, make the call through it (see trackTransaction) or after it.',
  );
}

export class PGliteDatabase implements Database {
  readonly isSingleProcess = true;
  readonly reserved: Statements = { query: this.query.bind(this) };
  readonly user: Queryable = {
    query: async (text, values) => {
      await this.#whenFree(USER_WAIT, () => Promise.resolve());
      return this.#pglite.query(text, values);
    },
  };

  readonly peek: Statements = {
    query: async <Row>(text: string, values?: readonly unknown[], options?: StatementOptions) => {
      // Under one lock, so that no statement of the application's is rolled back with ours.
      const answer = await this.#pglite.runExclusive(
        async () =>
          (await this.#isInTransaction()) && peekAt<Row>(this.#lockedWire, text, values, options),
      );
      return answer || this.query<Row>(text, values, options);
    },
  };

  readonly #pglite: PGlite;
  readonly #turns = new Semaphore(1, {
    seconds: DEFAULT_TIMEOUT / 1_000,
    error: behindTransaction,
  });
  readonly #userTurns = new Semaphore(1);

  constructor(driver: PGliteLike) {
    this.#pglite = driver as PGlite;
  }

  query<Row>(
    text: string,
    values?: readonly unknown[],
    options?: StatementOptions,
  ): Promise<{ rows: Row[] }> {
    return this.#use((wire) => runStatement<Row>(wire, text, values, options));
  }

  transaction<Result>(
    work: (tx: Statements) => Promise<Result>,
    options?: StatementOptions,
  ): Promise<Result> {
    return this.#use((wire) => runTransaction(wire, work, options));
  }

  userTransaction<Result>(
    work: UserWork<Result>,
    { signal, condition }: UserOptions = {},
  ): Promise<Result> {
    const transact = async (): Promise<Result> => {
      await this.#whenFree(USER_WAIT, () => Promise.resolve());
      return this.#pglite.transaction(async (tx) => {
        const holds = !condition || (await tx.query(`SELECT 1 WHERE ${condition}`)).rows.length > 0;
        const result = await work(tx, holds);
        // PGlite keeps the answer to its COMMIT to itself. An aborted transaction refuses this.
        await tx.query('SELECT 1').catch((cause: unknown) => Promise.reject(rolledBack(cause)));
        return result;
      });
    };
    return this.#userTurns.run(transact, signal);
  }

  async listen(channel: string, onMessage: (payload: string) => void): Promise<Unlisten> {
    await this.query(`LISTEN ${quoteIdentifier(channel)}`);
    const stop = this.#pglite.onNotification((name, payload) => {
      if (name === channel) onMessage(payload);
    });
    // No UNLISTEN: it could wait behind a transaction, and others may listen to the channel too.
    return () => Promise.resolve(stop());
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  #use<Result>(work: (wire: Wire) => Promise<Result>): Promise<Result> {
    return this.#turns.run(() => this.#whenFree(DEFAULT_TIMEOUT, () => work(this.#wire)));
  }

  /** Runs `work` under the lock that PGlite's own `query` and `transaction` take. */
  #whenFree<Result>(limit: number, work: () => Promise<Result>): Promise<Result> {
    const pglite = this.#pglite;
    return new Promise((resolve, reject) => {
      let isWaiting = true;
      const timer = startDeadline(limit, () => {
        isWaiting = false;
        reject(behindTransaction());
      });
      const tryToRun = async (): Promise<void> => {
        // Some ORMs send a plain BEGIN, which does not keep the lock.
        if ((await pglite.runExclusive(() => this.#isInTransaction())) || !isWaiting) return;
        isWaiting = false;
        timer.cancel();
        resolve(await work());
      };
      const keepTrying = async (): Promise<void> => {
        await pglite._checkReady();
        while (isWaiting) {
          await pglite._runExclusiveTransaction(tryToRun);
          if (isWaiting) await pause(5);
        }
      };
      keepTrying()
        .finally(() => timer.cancel())
        .catch(reject);
    });
  }

  /** PGlite's own `isInTransaction` overlooks START TRANSACTION. Call it under `runExclusive`. */
  async #isInTransaction(): Promise<boolean> {
    const { messages } = await this.#pglite.execProtocol(SYNC, { syncToFs: false });
    return messages.some((message) => 'status' in message && message.status !== 'I');
  }

  readonly #wire: Wire = {
    serverMayTimeOut: false,
    send: (...message) => this.#pglite.runExclusive(() => this.#lockedWire.send(...message)),
  };

  /** For use under `runExclusive`. */
  readonly #lockedWire: Wire = {
    serverMayTimeOut: false,
    send: async (bytes) => {
      const { messages } = await this.#pglite.execProtocol(bytes);
      const reply = new Reply();
      for (const message of messages) {
        if (message.name === 'rowDescription') reply.describe(message as unknown as RowDescription);
        if (message.name === 'dataRow') reply.addRow(message as unknown as DataRow);
      }
      return reply;
    },
  };
}
