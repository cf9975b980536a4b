import type { Database, Statements } from '../database.js';
import { runStatement } from '../session.js';
import type { Connection } from './connection.js';

const TIMEOUT = { timeout: 2_000 };
const ROUNDS = 5;

/**
 * For the life of the session, which is ours alone. The server then drops the connection about 11 s
 * after this host is lost, and keeps it for as long as this process is merely blocked.
 */
const MARK_IF_DIRECT = `
  SELECT set_config(name, value, false)
    FROM (VALUES ('nestjs_async.direct', 'on'), ('tcp_keepalives_idle', '5'), ('tcp_keepalives_interval', '2'),
                 ('tcp_keepalives_count', '3'), ('idle_session_timeout', '0')) s (name, value)
   WHERE pg_backend_pid() = $1::bigint AND (name LIKE '%.%' OR current_setting(name, true) IS NOT NULL)`;

async function backendOf(sql: Statements): Promise<number> {
  return (await sql.query<{ pid: number }>('SELECT pg_backend_pid() AS pid', [], TIMEOUT)).rows[0]!
    .pid;
}

/** Finds out, for each new reserved connection, whether a pooler is between it and the server. */
export class ReservedSessions {
  readonly #isDirect = new WeakMap<object, boolean>();

  /** A pooler makes up the backend's id that a client is told when it connects. */
  async prepare(connection: Connection): Promise<void> {
    const { client } = connection;
    if (this.#isDirect.has(client)) return;
    const { processID } = client as { processID?: number };
    const { rows } = await runStatement(connection, MARK_IF_DIRECT, [processID], TIMEOUT);
    this.#isDirect.set(client, rows.length > 0);
  }

  /**
   * False behind a pooler in transaction mode. That one lends the reserved connection's backend to
   * another client, or gives it the backend that the other has just handed back.
   */
  async isKept(connection: Connection, database: Database): Promise<boolean> {
    if (this.#isDirect.get(connection.client)) return true;
    const reserved: Statements = { query: (...args) => runStatement(connection, ...args) };
    const own = await backendOf(reserved);
    const isStillOwn = async (): Promise<boolean> => (await backendOf(reserved)) === own;
    const compare = async (other: Statements): Promise<boolean> =>
      (await backendOf(other)) !== own && (await isStillOwn());
    // Other clients can take and hand back backends in between, so once is not enough.
    for (let round = 0; round < ROUNDS; round++) {
      // A pooler that has no second backend to spare is in transaction mode too.
      const isApart = await database.transaction(compare).catch(() => false);
      if (!isApart || !(await isStillOwn())) return false;
    }
    return true;
  }
}
