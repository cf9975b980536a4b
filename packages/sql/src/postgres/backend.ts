import { causeChain } from 'nestjs-async/internal/codec';
import type { Statements } from '../database.js';
import { DatabaseTimeoutError, isOutage } from '../errors.js';

/** A transaction, by the server process that runs it and its start in epoch seconds. */
export interface Backend {
  readonly pid: number;
  readonly began: string;
}

/** A `Backend` as text, which no driver or ORM changes. */
export const BACKEND_COLUMNS = `pg_catalog.pg_backend_pid()::text AS pid,
  extract(epoch FROM pg_catalog.now())::numeric::text AS began`;

// A role that was set on connect may not see the sessions of the role that logged in.
const AS_LOGIN_ROLE = 'SET LOCAL ROLE NONE';

/**
 * `'unknown'` means that the question was taken but not answered, as by a pooler whose server
 * connections are all busy. `'idle'` includes a server that cannot be reached.
 */
export type BackendState = 'working' | 'idle' | 'unknown';

/** A watch gives up after this many such answers in a row, which take about a quarter of an hour. */
export const MAX_UNKNOWN_STATES = 100;

/** Asks whether the server is running a statement there. Never rejects. */
export async function stateOfBackend(
  sql: Statements,
  { pid }: Pick<Backend, 'pid'>,
): Promise<BackendState> {
  try {
    const { rows } = await sql.query(
      `${AS_LOGIN_ROLE};
       SELECT FROM pg_stat_activity
        WHERE pid = ${pid} AND pid <> pg_backend_pid()
          AND coalesce(state, '') NOT LIKE 'idle%' AND wait_event IS DISTINCT FROM 'ClientWrite'`,
    );
    return rows.length > 0 ? 'working' : 'idle';
  } catch (error) {
    // A busy pooler still accepts connections, and a network that drops everything does not.
    if (error instanceof DatabaseTimeoutError) {
      return error.message.includes('did not accept a connection') ? 'idle' : 'unknown';
    }
    // A server that refuses the question, say for too many connections, is at least there.
    const isRefusal = causeChain(error).some((link) => 'severity' in Object(link));
    return isRefusal || !isOutage(error) ? 'working' : 'idle';
  }
}

/** Ends that transaction and its connection, and no later one of the same process. */
export function terminateBackend(sql: Statements, { pid, began }: Backend): Promise<unknown> {
  return sql.query(
    `${AS_LOGIN_ROLE};
     SELECT pg_terminate_backend(pid) FROM pg_stat_activity
      WHERE pid = ${pid} AND extract(epoch FROM xact_start)::numeric = ${began}`,
  );
}
