import type { Timer } from 'nestjs-async/internal';
import { causeChain } from 'nestjs-async/internal/codec';
import type { Queryable } from '../database-source.js';
import type { Statements } from '../database.js';
import { DEFAULT_TIMEOUT, startDeadline } from '../deadline.js';
import { isOutage, rolledBack } from '../errors.js';
import { script } from '../protocol.js';
import type { Connection } from './connection.js';

// Behind a pooler, only the transaction itself can tell which process serves it. The query takes a
// snapshot, after which no isolation level can be set, so the user gets a new transaction there.
const BEGIN = script(`BEGIN;
  SELECT pg_catalog.pg_backend_pid() AS pid, extract(epoch FROM pg_catalog.now())::numeric AS began;
  END AND CHAIN`);

const CHECK_INTERVAL = 2_000;
/** The server shows no activity until a statement has arrived whole. 100 kB a second is assumed. */
const UPLOAD_PER_CHECK = 200_000;

/** A transaction, by the server process that runs it and its start in epoch seconds. */
export interface Backend {
  readonly pid: number;
  readonly began: string;
}

/** @param sql runs on another connection */
export async function runUserTransaction<Result>(
  connection: Connection,
  sql: Statements,
  work: (tx: Queryable) => Promise<Result>,
): Promise<Result> {
  const { client } = connection;
  let watch: Timer | undefined;
  try {
    const { rows } = await connection.send(BEGIN, 'BEGIN', DEFAULT_TIMEOUT);
    watch = watchForSilence(connection, sql, rows[0] as unknown as Backend);
    const result = await work(client);
    if (connection.failure) throw connection.failure;
    const { command } = await client.query('COMMIT');
    if (command === 'ROLLBACK') throw rolledBack();
    return result;
  } catch (error) {
    await client.query('ROLLBACK').catch(() => connection.discard());
    throw error;
  } finally {
    watch?.cancel();
  }
}

/** Drops the connection if it waits for an answer that the server, asked twice, is not working on. */
function watchForSilence(connection: Connection, sql: Statements, backend: Backend): Timer {
  const { socket } = connection;
  const client = connection.client as { readyForQuery?: boolean };
  let { bytesRead, bytesWritten } = socket;
  let uploading = 0;
  let misses = 0;
  let isWatching = true;

  const isQuiet = (): boolean =>
    isWatching &&
    !client.readyForQuery &&
    !socket.isPaused() &&
    socket.bytesRead === bytesRead &&
    socket.bytesWritten === bytesWritten;

  const check = async (): Promise<void> => {
    if (!isQuiet()) {
      uploading = client.readyForQuery ? 0 : socket.bytesWritten - bytesWritten;
      ({ bytesRead, bytesWritten } = socket);
      misses = 0;
    } else if (await isBackendWorking(sql, backend)) {
      misses = uploading = 0;
    } else if (uploading > UPLOAD_PER_CHECK) {
      uploading -= UPLOAD_PER_CHECK;
    } else if (++misses >= 2 && isQuiet()) {
      // Its locks would hold up the next attempt.
      void terminateBackend(sql, backend).catch(() => {});
      return void connection.giveUp(misses * CHECK_INTERVAL);
    }
    if (isWatching) timer = startDeadline(CHECK_INTERVAL, () => void check());
  };

  let timer = startDeadline(CHECK_INTERVAL, () => void check());
  return {
    cancel() {
      isWatching = false;
      timer.cancel();
    },
  };
}

// A role that was set on connect may not see the sessions of the role that logged in.
const AS_LOGIN_ROLE = 'SET LOCAL ROLE NONE';

/** Whether the server is running a statement there. Never rejects. */
export async function isBackendWorking(
  sql: Statements,
  { pid }: Pick<Backend, 'pid'>,
): Promise<boolean> {
  try {
    const { rows } = await sql.query(
      `${AS_LOGIN_ROLE};
       SELECT FROM pg_stat_activity
        WHERE pid = ${pid} AND pid <> pg_backend_pid()
          AND coalesce(state, '') NOT LIKE 'idle%' AND wait_event IS DISTINCT FROM 'ClientWrite'`,
    );
    return rows.length > 0;
  } catch (error) {
    // A server that refuses the question, say for too many connections, is at least there.
    const isRefusal = causeChain(error).some((link) => 'severity' in Object(link));
    return isRefusal || !isOutage(error);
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
