import type { Socket } from 'node:net';
import { LONGEST_TIMER, type Timer } from 'nestjs-async/internal';
import type { Queryable } from '../database-source.js';
import type { Statements, UserWork } from '../database.js';
import { startDeadline } from '../deadline.js';
import { isOutage, rolledBack } from '../errors.js';
import { script } from '../protocol.js';
import {
  BACKEND_COLUMNS,
  MAX_UNKNOWN_STATES,
  stateOfBackend,
  terminateBackend,
} from './backend.js';
import type { Connection } from './connection.js';

const CHECK_INTERVAL = 2_000;
/** The server shows no activity until a statement has arrived whole. 100 kB a second is assumed. */
const UPLOAD_PER_CHECK = 200_000;

const NO_BACKEND = { pid: 0 };

/** The server's process for each client that has no pooler in between, and so always has the same. */
const ownBackends = new WeakMap<object, number>();

/** One statement. Once we know which process serves the client, it needs no BEGIN and COMMIT. */
export async function runUserStatement<Row>(
  connection: Connection,
  sql: Statements,
  text: string,
  values: unknown[] | undefined,
): Promise<{ rows: Row[] }> {
  const send = (client: Queryable): Promise<{ rows: Row[] }> => client.query<Row>(text, values);
  const pid = ownBackends.get(connection.client);
  if (pid === undefined) return runUserTransaction(connection, sql, send);
  const watch = watchForSilence(connection, sql, { pid });
  try {
    return await send(connection.client);
  } catch (error) {
    // The error may be the server's last word, and the connection must not be used again.
    if (isOutage(error)) connection.discard();
    throw error;
  } finally {
    watch.cancel();
  }
}

/** @param sql runs on another connection */
export async function runUserTransaction<Result>(
  connection: Connection,
  sql: Statements,
  work: UserWork<Result>,
  condition?: string,
): Promise<Result> {
  const { client } = connection;
  let watch: Timer | undefined;
  try {
    // BEGIN may wait in a pooler's queue. That serves in order, so if it answers a later question
    // on another connection, this one is lost.
    const opening = connection.send(openingOf(condition), 'BEGIN', LONGEST_TIMER);
    watch = watchForSilence(connection, sql, NO_BACKEND);
    const { rows } = await opening;
    watch.cancel();
    const backend = { pid: Number(rows[0]!.pid), began: rows[0]!.began as string };
    // A pooler makes up the process id that it gives a client.
    if (backend.pid === (client as { processID?: number }).processID)
      ownBackends.set(client, backend.pid);
    watch = watchForSilence(connection, sql, backend);
    const result = await work(client, rows[0]!.holds !== false);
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

/** Behind a pooler, only the transaction itself can tell which process serves it. */
function openingOf(condition: string | undefined): Buffer {
  // After a query no isolation level can be set, so unless it must stay we begin anew.
  const rest = condition ? `, ${condition} AS holds` : '; END AND CHAIN';
  return script(`BEGIN; SELECT ${BACKEND_COLUMNS}${rest}`);
}

/** Drops the connection if it waits for an answer that the server, asked twice, is not working on. */
function watchForSilence(
  connection: Connection,
  sql: Statements,
  backend: { pid: number; began?: string },
): Timer {
  // A stream that only imitates a socket, as Neon's does over a WebSocket, has just its events.
  const socket: Pick<Socket, 'on' | 'off'> & Partial<Socket> = connection.socket;
  const client = connection.client as { readyForQuery?: boolean };
  let bytesWritten = socket.bytesWritten ?? 0;
  let hasHeard = false;
  let uploading = 0;
  let misses = 0;
  let isWatching = true;

  const onData = (): void => void (hasHeard = true);
  const newBytes = (): number => (socket.bytesWritten ?? 0) - bytesWritten;
  const isQuiet = (): boolean =>
    isWatching && !client.readyForQuery && !socket.isPaused?.() && !hasHeard && newBytes() === 0;

  const check = async (): Promise<void> => {
    const state = isQuiet() ? await stateOfBackend(sql, backend) : undefined;
    const allowedMisses = state === 'unknown' ? MAX_UNKNOWN_STATES : 2;
    if (!state) {
      uploading = client.readyForQuery ? 0 : newBytes();
      bytesWritten += newBytes();
      hasHeard = false;
      misses = 0;
    } else if (state === 'working') {
      misses = uploading = 0;
    } else if (uploading > UPLOAD_PER_CHECK) {
      uploading -= UPLOAD_PER_CHECK;
    } else if (++misses >= allowedMisses && isQuiet()) {
      // An open transaction's locks would hold up the next attempt.
      const { pid, began } = backend;
      if (began) void terminateBackend(sql, { pid, began }).catch(() => {});
      return void connection.giveUp(misses * CHECK_INTERVAL);
    }
    if (isWatching) timer = startDeadline(CHECK_INTERVAL, () => void check());
  };

  socket.on('data', onData);
  let timer = startDeadline(CHECK_INTERVAL, () => void check());
  return {
    cancel() {
      isWatching = false;
      socket.off('data', onData);
      timer.cancel();
    },
  };
}
