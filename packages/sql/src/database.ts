import type { Queryable } from './database-source.js';

export interface StatementOptions {
  /** Milliseconds for each statement. Default: 5,000, and 1,000 more for each MB of values. */
  readonly timeout?: number;
  /** Settings of the server, such as `{ enable_seqscan: 'off' }`. They last until the commit. */
  readonly settings?: Readonly<Record<string, string>>;
  /** It only calls a function that has its own search path and formats, so those are not sent. */
  readonly isSelfContained?: boolean;
  /** For a statement that stands alone. It is sent after the commit, in the same round trip. */
  readonly notify?: Notification;
}

export interface Notification {
  readonly channel: string;
  /** In ASCII. */
  readonly payloads: readonly string[];
}

/**
 * Runs the library's own statements: with a deadline, at READ COMMITTED, and with none of the
 * application's parsers. See `values.ts` for how values are written and read. Text with no values
 * may be a script of several statements, which is atomic and gives the rows of all of them.
 */
export interface Statements extends Queryable {
  query<Row = Record<string, unknown>>(
    text: string,
    values?: readonly unknown[],
    options?: StatementOptions,
  ): Promise<{ rows: Row[] }>;
}

export interface UserOptions {
  /** Ends the wait for a turn. It does not interrupt work that has begun. */
  readonly signal?: AbortSignal;
  /** An SQL expression of ours with no values. It shares the round trip and the deadline of BEGIN. */
  readonly condition?: string;
}

/** @param holds whether the `condition` was true */
export type UserWork<Result> = (tx: Queryable, holds: boolean) => Promise<Result>;

export type Unlisten = () => Promise<void>;

export interface Database extends Statements {
  /** PGlite: there is one connection, and no other process can use the database. */
  readonly isSingleProcess: boolean;
  /**
   * One connection outside the pool, for short statements that must not queue, like heartbeats. If no
   * pooler is in between, it has the setting `nestjs_async.direct`, and ends when this process does.
   */
  readonly reserved: Statements;
  /**
   * Only on PGlite, for reading on behalf of the transaction that is holding the connection. A
   * statement runs inside that transaction, and is rolled back.
   */
  readonly peek?: Statements;

  /**
   * A transaction of the library's own statements. It resolves only if `work` was committed. The
   * server ends it if `work` sends nothing for as long as the timeout.
   */
  transaction<Result>(
    work: (tx: Statements) => Promise<Result>,
    options?: StatementOptions,
  ): Promise<Result>;

  /**
   * A transaction of the application's statements, with its settings and parsers. `tx` is the
   * driver's own client. A statement may take any time, but a dead or silent connection fails it.
   */
  userTransaction<Result>(work: UserWork<Result>, options?: UserOptions): Promise<Result>;

  /** Runs single statements of the application's, under the rules of `userTransaction`. */
  readonly user: Queryable;

  /**
   * Messages are lost while the connection is down. `onReconnect` is the time to catch up. Behind a
   * pooler in transaction mode, none arrives.
   */
  listen(
    channel: string,
    onMessage: (payload: string) => void,
    onReconnect?: () => void,
  ): Promise<Unlisten>;

  /** The last user of a source closes what was opened for it. The application's own stays open. */
  close(): Promise<void>;
}
