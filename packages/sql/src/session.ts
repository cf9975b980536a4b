import type { StatementOptions, Statements } from './database.js';
import { DEFAULT_TIMEOUT } from './deadline.js';
import { rolledBack } from './errors.js';
import { command, commands, script, statement, SYNC, type Reply, type Wire } from './protocol.js';
import { ourSettings, setLocal, timeouts } from './settings.js';
import { toParameter } from './values.js';

const COMMIT = commands('COMMIT');
const ROLLBACK = script('ROLLBACK');

const NOTIFY = `SELECT FROM pg_catalog.unnest($2::text[]) payload
  WHERE pg_catalog.pg_notify($1, payload) IS NULL`;

/** PostgreSQL refuses this in a transaction. */
const STANDS_ALONE = /^\s*VACUUM\b/i;
const STANDALONE_TIMEOUT = 3_600_000;

const BEGIN = commands('BEGIN ISOLATION LEVEL READ COMMITTED');

/** One transaction of our statements. It begins with the first, in the same round trip. */
class Transaction {
  #isOpen = false;
  #timeoutInForce: number | undefined;

  constructor(
    private readonly wire: Wire,
    private readonly options: StatementOptions = {},
  ) {}

  async run(
    text: string,
    values: readonly unknown[] = [],
    options: StatementOptions = {},
    thenCommit = false,
  ): Promise<Reply> {
    const parameters = values.map(toParameter);
    const megabytes = parameters.reduce((sum, value) => sum + (value?.length ?? 0), 0) / 1e6;
    const timeout = (options.timeout ?? this.#timeout) + Math.floor(megabytes) * 1_000;

    if (values.length > 0 || !/;\s*\S/.test(text)) {
      const messages = [
        ...statement(text, parameters),
        ...(thenCommit ? this.#ending() : []),
        SYNC,
      ];
      const bytes = Buffer.concat([...this.#prepare(timeout, options), ...messages]);
      return this.wire.send(bytes, text, timeout);
    }

    // The server reads a whole script before it runs any of it, so the settings must go ahead.
    const preparation = this.#prepare(timeout, options);
    if (preparation.length > 0) {
      await this.wire.send(Buffer.concat([...preparation, SYNC]), 'BEGIN', DEFAULT_TIMEOUT);
    }
    return this.wire.send(script(thenCommit ? `${text}\n;COMMIT` : text), text, timeout);
  }

  async commit(): Promise<void> {
    if (this.#isOpen) await this.wire.send(script('COMMIT'), 'COMMIT', this.#timeout);
  }

  async rollBack(): Promise<void> {
    // This fails only on a lost connection, and then the server rolls back.
    if (this.#isOpen) await this.wire.send(ROLLBACK, 'ROLLBACK', DEFAULT_TIMEOUT).catch(() => {});
  }

  get #timeout(): number {
    return this.options.timeout ?? DEFAULT_TIMEOUT;
  }

  #ending(): Buffer[] {
    const { notify } = this.options;
    if (!notify?.payloads.length) return [COMMIT];
    return [COMMIT, ...command(NOTIFY, [notify.channel, toParameter(notify.payloads)])];
  }

  #prepare(timeout: number, { settings }: StatementOptions): Buffer[] {
    const messages: Buffer[] = [];
    const serverTimeout = this.wire.serverMayTimeOut ? Math.ceil(timeout) : 0;
    if (!this.#isOpen) {
      messages.push(BEGIN, ourSettings(serverTimeout, this.options.isSelfContained));
      if (this.options.settings) messages.push(setLocal(this.options.settings));
    } else if (serverTimeout !== this.#timeoutInForce) {
      messages.push(setLocal(timeouts(serverTimeout)));
    }
    if (settings) messages.push(setLocal(settings));
    this.#isOpen = true;
    this.#timeoutInForce = serverTimeout;
    return messages;
  }
}

export async function runStatement<Row>(
  wire: Wire,
  text: string,
  values?: readonly unknown[],
  options?: StatementOptions,
): Promise<{ rows: Row[] }> {
  const transaction = new Transaction(wire, options);
  try {
    const { rows } = STANDS_ALONE.test(text)
      ? await wire.send(script(text), text, options?.timeout ?? STANDALONE_TIMEOUT)
      : await transaction.run(text, values, {}, true);
    return { rows: rows as Row[] };
  } catch (error) {
    await transaction.rollBack();
    throw error;
  }
}

/** Runs a statement inside someone else's open transaction, which it leaves as it was. */
export async function peekAt<Row>(
  wire: Wire,
  text: string,
  values: readonly unknown[] = [],
  { settings }: StatementOptions = {},
): Promise<{ rows: Row[] }> {
  await wire.send(script('SAVEPOINT nestjs_async_peek'), 'SAVEPOINT', DEFAULT_TIMEOUT);
  try {
    const query = statement(text, values.map(toParameter));
    const bytes = Buffer.concat([ourSettings(0), setLocal(settings), ...query, SYNC]);
    return { rows: (await wire.send(bytes, text, DEFAULT_TIMEOUT)).rows as Row[] };
  } finally {
    const undo = script('ROLLBACK TO nestjs_async_peek; RELEASE nestjs_async_peek');
    await wire.send(undo, 'ROLLBACK', DEFAULT_TIMEOUT);
  }
}

export async function runTransaction<Result>(
  wire: Wire,
  work: (tx: Statements) => Promise<Result>,
  options?: StatementOptions,
): Promise<Result> {
  const transaction = new Transaction(wire, options);
  let last: Promise<unknown> = Promise.resolve();
  let failure: unknown;
  let hasEnded = false;

  const tx: Statements = {
    async query<Row>(text: string, values?: readonly unknown[], options?: StatementOptions) {
      if (hasEnded) throw new Error('The transaction has already ended.');
      const reply = last.then(() => transaction.run(text, values, options));
      // After an error, only a statement that returns to a savepoint can succeed.
      last = reply.then(
        () => (failure = undefined),
        (error: unknown) => (failure ??= error),
      );
      return { rows: (await reply).rows as Row[] };
    },
  };

  try {
    let result: Result;
    try {
      result = await work(tx);
    } finally {
      hasEnded = true;
      await last;
    }
    if (failure) throw rolledBack(failure);
    await transaction.commit();
    return result;
  } catch (error) {
    await transaction.rollBack();
    throw error;
  }
}
