import type { Socket } from 'node:net';
import { LONGEST_TIMER } from 'nestjs-async/internal';
import type { Client, PoolClient, Submittable } from 'pg';
import { startDeadline } from '../deadline.js';
import { codeOf, DatabaseTimeoutError, isFatal } from '../errors.js';
import { Reply, type DataRow, type RowDescription, type Wire } from '../protocol.js';

/** The server ends a statement at its timeout. This is the time for that news to arrive. */
const GRACE = 1_000;

/** The connection is broken, or the server has become a standby while another is the primary. */
const NEEDS_NEW_CONNECTION = /^(08|25006)/;

type QueryClass = new (text: string, callback: (error?: Error | null) => void) => Submittable;

/** A client that is checked out of a pool. */
export class Connection implements Wire {
  readonly serverMayTimeOut = true;
  #failure: Error | undefined;
  #isReusable = true;

  constructor(
    readonly client: PoolClient,
    private readonly onSilence: (error: Error) => void,
  ) {
    // The pool does not listen to a client that is checked out, and an unheard error is fatal.
    client.on('error', this.#onError);
  }

  get socket(): Socket {
    return socketOf(this.client);
  }

  /** Why the connection was lost, if it was. */
  get failure(): Error | undefined {
    return this.#failure;
  }

  send(bytes: Buffer, text: string, timeout: number): Promise<Reply> {
    return new Promise((resolve, reject) => {
      if (this.#failure) throw this.#failure;
      const reply = new Reply();
      // pg's own class, since a client in pipeline mode takes no other.
      const { Query } = this.client.constructor as unknown as { Query: QueryClass };
      const query = new Query(text, (error) => {
        timer.cancel();
        if (!error) return resolve(reply);
        if (isFatal(error) || NEEDS_NEW_CONNECTION.test(codeOf(error) ?? '')) this.discard();
        reject(this.#failure ?? error);
      });
      const timer = startDeadline(timeout + GRACE, () => reject(this.giveUp(timeout + GRACE)));
      this.client.query(
        Object.assign(query, {
          query_timeout: LONGEST_TIMER, // Overrides the pool's.
          submit: () => void this.socket.write(bytes),
          handleRowDescription: (message: RowDescription) => reply.describe(message),
          handleDataRow: (message: DataRow) => reply.addRow(message),
          handleCommandComplete: () => {},
        }),
      );
    });
  }

  /** Drops a connection that has gone silent, which fails the statement that waits on it. */
  giveUp(silentFor: number): Error {
    const error = new DatabaseTimeoutError(
      `A database connection gave no answer for ${silentFor / 1_000} s, and was dropped.`,
    );
    this.destroy(error);
    this.onSilence(error);
    return error;
  }

  destroy(error: Error): void {
    this.#failure ??= error;
    if (this.socket.destroyed) return;
    // `destroy(error)` emits later, when the pool may have the client back and would rethrow it.
    this.socket.destroy().emit('error', error);
  }

  /** The connection is closed when it is released. */
  discard(): void {
    this.#isReusable = false;
  }

  release(): void {
    this.client.release(this.#failure ?? !this.#isReusable);
    // A lost client may report more errors.
    if (!this.#failure) this.client.off('error', this.#onError);
  }

  readonly #onError = (error: Error): void => void (this.#failure ??= error);
}

export function socketOf(client: Client): Socket {
  return client.connection.stream as Socket;
}
