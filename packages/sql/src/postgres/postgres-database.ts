import { Logger } from '@nestjs/common';
import { AsyncConfigurationError } from 'nestjs-async';
import type { Pool } from 'pg';
import type { PgPool, Queryable } from '../database-source.js';
import type { Database, StatementOptions, Statements, Unlisten } from '../database.js';
import type { UserOptions, UserWork } from '../database.js';
import { codeOf, databaseClosed, DatabaseTimeoutError } from '../errors.js';
import { PoolUsedUpError, TOO_MANY_CONNECTIONS } from '../errors.js';
import { runStatement, runTransaction } from '../session.js';
import { Semaphore } from '../semaphore.js';
import type { Connection } from './connection.js';
import { Connections } from './connections.js';
import { Listener } from './listener.js';
import { OWN_POOL_SIZE, singleConnectionLike } from './pools.js';
import { ReservedSessions } from './reserved-sessions.js';
import { runUserStatement, runUserTransaction } from './user-transaction.js';

/** How long a statement of ours waits for a full pool before it takes the spare connection. */
const SPARE_AFTER = 250;
const USER_WAIT = 30_000;
const QUIET_AFTER_WARNING = 10_000;

/** Longer than one deadline, so that those in line get to try the connections that replace silent ones. */
const STALL = {
  seconds: 9,
  error: () => new DatabaseTimeoutError('The database has finished no statement for 9 s.'),
};

type Work<Result> = (connection: Connection) => Promise<Result>;

export class PostgresDatabase implements Database {
  readonly isSingleProcess = false;
  readonly reserved: Statements = {
    query: (text, values, options) =>
      this.#useReserved((connection) => runStatement(connection, text, values, options)),
  };

  readonly user: Queryable = {
    query: <Row>(text: string, values?: unknown[]) =>
      this.#userStatementTurns.run(() =>
        use(
          this.#main,
          (connection) => runUserStatement<Row>(connection, this, text, values),
          USER_WAIT,
        ),
      ),
  };

  readonly #main: Connections;
  /** For when the application holds every connection of its pool, and may be waiting for us. */
  readonly #spare: Connections;
  readonly #reserved: Connections;
  readonly #ownPools: Pool[];
  readonly #turns: Semaphore;
  readonly #userTurns: Semaphore;
  /** Apart from the transactions' turns, since a transaction may wait for such a statement. */
  readonly #userStatementTurns: Semaphore;
  readonly #spareTurns = new Semaphore(1, STALL);
  readonly #reservedTurns = new Semaphore(1, STALL);
  readonly #sessions = new ReservedSessions();
  readonly #listener: Listener;
  readonly #logger = new Logger('Database');
  #warnedAt = -Infinity;
  #isClosed = false;

  constructor(driver: PgPool, { isOurs }: { isOurs: boolean }) {
    const pool = driver as Pool;
    refuseNativeClient(pool);
    const spare = singleConnectionLike(pool, { idleTimeoutMillis: 10_000 });
    const reserved = singleConnectionLike(pool, {
      idleTimeoutMillis: 0,
      maxLifetimeSeconds: 0,
      maxUses: Infinity,
    });
    this.#ownPools = isOurs ? [pool, spare, reserved] : [spare, reserved];

    const warn = (message: string): void => this.#warn(message);
    this.#main = new Connections(pool, warn);
    this.#spare = new Connections(spare, warn);
    this.#reserved = new Connections(reserved, (message) => {
      warn(message);
      void this.#main.checkIdle();
    });
    this.#listener = new Listener(reserved, this.reserved, () =>
      this.#useReserved((connection) => this.#sessions.isKept(connection, this)),
    );

    const { max } = pool.options;
    // One more than the pool has, because of the spare.
    this.#turns = new Semaphore(Math.min(max + 1, OWN_POOL_SIZE / 2), STALL);
    const userStatements = Math.ceil(max / 5);
    this.#userStatementTurns = new Semaphore(userStatements);
    this.#userTurns = new Semaphore(isOurs ? max / 2 : Math.max(1, max - userStatements - 1));
  }

  query<Row>(
    text: string,
    values?: readonly unknown[],
    options?: StatementOptions,
  ): Promise<{ rows: Row[] }> {
    return this.#turns.run(() => this.#use((wire) => runStatement(wire, text, values, options)));
  }

  transaction<Result>(
    work: (tx: Statements) => Promise<Result>,
    options?: StatementOptions,
  ): Promise<Result> {
    return this.#turns.run(() => this.#use((wire) => runTransaction(wire, work, options)));
  }

  userTransaction<Result>(
    work: UserWork<Result>,
    { signal, condition }: UserOptions = {},
  ): Promise<Result> {
    const transact: Work<Result> = (connection) =>
      runUserTransaction(connection, this, work, condition);
    return this.#userTurns.run(() => use(this.#main, transact, USER_WAIT), signal);
  }

  listen(
    channel: string,
    onMessage: (payload: string) => void,
    onReconnect?: () => void,
  ): Promise<Unlisten> {
    return this.#listener.add({ channel, onMessage, onReconnect });
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#listener.close();
    for (const connections of [this.#main, this.#spare, this.#reserved]) connections.close();
    // Not awaited: a pool also waits for connection attempts, and for work that ignores its failure.
    for (const pool of this.#ownPools) void pool.on('error', () => {}).end();
    await Promise.resolve();
  }

  async #use<Result>(work: Work<Result>): Promise<Result> {
    if (this.#isClosed) throw databaseClosed();
    if (!this.#main.isStarved) {
      const connection = await this.#main.take(SPARE_AFTER).catch((error: unknown) => {
        if (!(error instanceof PoolUsedUpError)) throw error;
      });
      if (connection) return work(connection).finally(() => this.#main.release(connection));
    }
    return this.#spareTurns.run(async () => {
      const connection = await this.#spare.take().catch((cause: unknown) => {
        if (codeOf(cause) !== TOO_MANY_CONNECTIONS) throw cause;
        throw new PoolUsedUpError(this.#main.pool.options.max, { cause });
      });
      return work(connection).finally(() => this.#spare.release(connection));
    });
  }

  #useReserved<Result>(work: Work<Result>): Promise<Result> {
    const prepared: Work<Result> = (connection) =>
      this.#sessions.prepare(connection).then(() => work(connection));
    return this.#reservedTurns.run(() => use(this.#reserved, prepared));
  }

  /** One failover breaks every connection, and deserves one line. */
  #warn(message: string): void {
    if (this.#isClosed || performance.now() - this.#warnedAt < QUIET_AFTER_WARNING) return;
    this.#warnedAt = performance.now();
    this.#logger.warn(message);
  }
}

async function use<Result>(from: Connections, work: Work<Result>, wait?: number): Promise<Result> {
  const connection = await from.take(wait);
  return work(connection).finally(() => from.release(connection));
}

function refuseNativeClient(pool: Pool): void {
  const { Client } = pool as Pool & { Client?: { Query?: { prototype: object } } };
  if (Client?.Query && !('handleDataRow' in Client.Query.prototype)) {
    throw new AsyncConfigurationError(
      'nestjs-async cannot use a pool of pg-native. Give it a postgres:// URL or a plain pg Pool.',
    );
  }
}
