import { inCleanContext } from 'nestjs-async/internal';
import type { Pool } from 'pg';
import { DEFAULT_TIMEOUT, withDeadline } from '../deadline.js';
import { databaseClosed, DatabaseTimeoutError, PoolUsedUpError } from '../errors.js';
import { script } from '../protocol.js';
import { Connection, socketOf } from './connection.js';
import { isUsedUp, LONGEST_CONNECT, requestClient } from './pools.js';

const PING = script('SELECT');
const PING_TIMEOUT = 1_000;

/** Takes connections from one pool, with a deadline, and rids it of those that have gone silent. */
export class Connections {
  readonly #inUse = new Set<Connection>();
  #overdueRequests = 0;
  #isChecking = false;
  #isClosed = false;

  constructor(
    readonly pool: Pool,
    private readonly warn: (message: string) => void,
  ) {
    pool.on('error', this.#onIdleError);
  }

  /** An earlier request has given up on the full pool, and has still not been served. */
  get isStarved(): boolean {
    return this.#overdueRequests > 0 && isUsedUp(this.pool);
  }

  /** @param patience how long to wait if the pool is full */
  async take(patience = DEFAULT_TIMEOUT): Promise<Connection> {
    const { pool } = this;
    if (this.#isClosed || pool.ending) throw databaseClosed();
    const isFull = isUsedUp(pool);
    // A socket keeps the context in which it was opened, and must not keep a request's.
    const { taken, opening } = inCleanContext(() =>
      requestClient(pool, (client) => new Connection(client, this.#onSilence)),
    );
    // An application that allows more time to connect knows its server, which may have to wake up.
    const allowed = Math.min(pool.options.connectionTimeoutMillis ?? 0, LONGEST_CONNECT);
    const connectTimeout = Math.max(DEFAULT_TIMEOUT, allowed);

    const connection = await withDeadline(isFull ? patience : connectTimeout, taken, () => {
      this.#overdueRequests++;
      void taken
        .then((late) => late.release())
        .catch(() => {})
        .finally(() => this.#overdueRequests--);
      if (isFull) return new PoolUsedUpError(pool.options.max);

      const error = new DatabaseTimeoutError(
        `The database did not accept a connection within ${connectTimeout / 1_000} s.`,
      );
      if (opening) socketOf(opening).destroy();
      this.warn(error.message);
      return error;
    });
    if (this.#isClosed) {
      connection.release();
      throw databaseClosed();
    }
    this.#inUse.add(connection);
    return connection;
  }

  release(connection: Connection): void {
    this.#inUse.delete(connection);
    connection.release();
  }

  /** Fails what is still running. The pool stays open. */
  close(): void {
    this.#isClosed = true;
    for (const connection of this.#inUse) connection.destroy(databaseClosed());
    this.pool.off('error', this.#onIdleError);
  }

  /** What silenced one connection has often silenced all, and each would cost a whole deadline. */
  async checkIdle(): Promise<void> {
    if (this.#isChecking) return;
    this.#isChecking = true;
    const check = async (): Promise<void> => {
      const connection = await this.take();
      await connection.send(PING, 'SELECT', PING_TIMEOUT).finally(() => this.release(connection));
    };
    await Promise.allSettled(Array.from({ length: this.pool.idleCount }, check));
    this.#isChecking = false;
  }

  readonly #onSilence = ({ message }: Error): void => {
    if (!this.#isChecking) this.warn(message);
    void this.checkIdle();
  };

  readonly #onIdleError = ({ message }: Error): void =>
    this.warn(`Lost an idle database connection: ${message}`);
}
