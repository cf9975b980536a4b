import { inCleanContext, invalidOption } from 'nestjs-async/internal';
import { DatabaseTimeoutError, isOutage, withDeadline } from 'nestjs-async/internal/sql';

// mysql2 is described by its shape, so that these types do not need it installed.

/** A pool from `mysql2/promise`. */
export interface MysqlPool {
  getConnection(): Promise<{ release(): void; destroy(): void }>;
}

interface Field {
  string(encoding: string): string | null;
}

interface Connection {
  readonly connection: { readonly stream: { destroy(): void } };
  query(options: object): Promise<[unknown, unknown]>;
  release(): void;
  destroy(): void;
}

const TIMEOUT = 5_000;
/** For the first statement on a connection, once another has gone silent. */
const SUSPECT_TIMEOUT = 700;
const MAX_SILENT_CONNECTIONS = 12;

const OUTAGE_ERRNOS = new Set([
  ...[1040, 1203, 1226], // too many connections
  ...[1053, 1927, 4031], // the server has ended the connection
  ...[1205, 1213, 1317, 1969, 3024], // lock wait, deadlock and interruption
  ...[1290, 1792, 1836], // read-only: a primary has become a replica
]);

export function errnoOf(error: unknown): number {
  return (Object(error) as { errno?: number }).errno ?? 0;
}

/** Whether the connection is of no more use. */
function isMysqlOutage(error: unknown): boolean {
  const { code, message = '' } = Object(error) as { code?: string; message?: string };
  const isLost = code === 'PROTOCOL_CONNECTION_LOST' || message.includes('is in closed state');
  return isLost || OUTAGE_ERRNOS.has(errnoOf(error)) || isOutage(error);
}

export function parseMysqlPool(value: unknown, label: string): MysqlPool {
  const pool = Object(value) as Partial<MysqlPool> & { promise?(): MysqlPool };
  // A URL or options would hold a password, so only their type is shown.
  if (!pool.getConnection) throw invalidOption(label, 'a pool of mysql2/promise', typeof value);
  return pool.promise?.() ?? (pool as MysqlPool);
}

/** One of the pool's connections, on which each statement has a deadline. */
export class MysqlSession {
  #isLost = false;

  constructor(private readonly connection: Connection) {}

  /** Gives every column as text, whatever the pool's options for rows and types are. */
  async query(sql: string, timeout = TIMEOUT): Promise<string[][]> {
    if (this.#isLost) throw new DatabaseTimeoutError('The connection to MySQL has been dropped.');
    const typeCast = (field: Field): string | null => field.string('utf8');
    const answer = this.connection.query({ sql, typeCast, rowsAsArray: true, nestTables: false });
    const [rows] = await withDeadline(timeout, answer, () => {
      this.drop();
      return new DatabaseTimeoutError(
        `A connection to MySQL gave no answer for ${timeout / 1_000} s, and was dropped.`,
      );
    });
    return Array.isArray(rows) ? (rows as string[][]) : [];
  }

  /** Undoes what must not return to the pool. If that fails, the connection does not return. */
  async cleanUp(sql: string): Promise<void> {
    await this.query(sql).catch(() => this.drop());
  }

  drop(): void {
    this.#isLost = true;
    this.connection.destroy();
    // `destroy` only asks the server to close, and a silent one never does.
    this.connection.connection.stream.destroy();
  }

  release(): void {
    if (!this.#isLost) this.connection.release();
  }
}

/**
 * Runs `work` at READ COMMITTED, with a transaction begun. At the application's level it might see
 * rows that are not committed, or lock the gaps into which others insert. What `work` does not
 * commit is rolled back.
 */
export async function inMysqlSession<Result>(
  pool: MysqlPool,
  work: (session: MysqlSession) => Promise<Result>,
): Promise<Result> {
  const session = await liveSession(pool);
  try {
    await session.query('START TRANSACTION');
    return await work(session);
  } catch (error) {
    // After a failover, a new connection may reach the new primary.
    if (isMysqlOutage(error) && errnoOf(error) > 0) session.drop();
    throw error;
  } finally {
    await session.cleanUp('ROLLBACK');
    session.release();
  }
}

/** What silenced one idle connection has often silenced all, so the next ones get less time. */
async function liveSession(pool: MysqlPool): Promise<MysqlSession> {
  for (let tried = 1; ; tried++) {
    const session = new MysqlSession(await connect(pool));
    try {
      const timeout = tried === 1 ? TIMEOUT : SUSPECT_TIMEOUT;
      await session.query('SET TRANSACTION ISOLATION LEVEL READ COMMITTED', timeout);
      return session;
    } catch (error) {
      session.drop();
      if (!isMysqlOutage(error) || tried === MAX_SILENT_CONNECTIONS) throw error;
    }
  }
}

function connect(pool: MysqlPool): Promise<Connection> {
  const request = inCleanContext(() => pool.getConnection()) as Promise<Connection>;
  return withDeadline(TIMEOUT, request, () => {
    void request.then((late) => late.release()).catch(() => {});
    return new DatabaseTimeoutError(
      `The pool of mysqlOutbox() gave no connection within ${TIMEOUT / 1_000} s. Either the ` +
        'application is using all of them, or MySQL does not answer.',
    );
  });
}
