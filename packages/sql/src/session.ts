import type { StatementOptions, Statements } from './database.js';
import { DEFAULT_TIMEOUT } from './deadline.js';
import { rolledBack } from './errors.js';
import { commands, script, statement, SYNC, type Reply, type Wire } from './protocol.js';
import { toParameter } from './values.js';

const NOTHING = Buffer.alloc(0);
const COMMIT = commands('COMMIT');
const ROLLBACK = script('ROLLBACK');

/** PostgreSQL refuses these in a transaction. pg-boss builds indexes so. */
const STANDS_ALONE = /^\s*(VACUUM\b|(CREATE|DROP|REINDEX)\s[\w\s]{0,20}\bCONCURRENTLY\b)/i;
const STANDALONE_TIMEOUT = 3_600_000;

/** Every setting is local to the transaction, so none stays behind, whatever pooler is in between. */
function settings(timeout: number): Buffer {
  const values = {
    statement_timeout: `'${timeout}'`,
    // A little sooner, so that the error says that the wait was for a lock.
    lock_timeout: `'${Math.ceil(timeout * 0.9)}'`,
    idle_in_transaction_session_timeout: `'${timeout}'`,
    client_encoding: `'UTF8'`,
    standard_conforming_strings: `'on'`,
    DateStyle: `'ISO'`,
    TimeZone: `'UTC'`,
    extra_float_digits: `'1'`,
    bytea_output: `'hex'`,
    // pg_catalog is searched first unless the path names it, so it is replaced by an empty name.
    search_path: `pg_catalog.replace(pg_catalog.current_setting('search_path'), 'pg_catalog', '""')`,
  };
  const calls = Object.entries(values).map(
    ([name, value]) => `pg_catalog.set_config('${name}', ${value}, true)`,
  );
  return commands(`SELECT WHERE ARRAY[${calls.join(', ')}] IS NULL`);
}

const BEGIN = commands('BEGIN ISOLATION LEVEL READ COMMITTED');
const USUAL_SETTINGS = new Map([0, DEFAULT_TIMEOUT].map((timeout) => [timeout, settings(timeout)]));
const settingsFor = (timeout: number): Buffer => USUAL_SETTINGS.get(timeout) ?? settings(timeout);

/** One transaction of our statements. It begins with the first, in the same round trip. */
class Transaction {
  #isOpen = false;
  #timeoutInForce: number | undefined;

  constructor(
    private readonly wire: Wire,
    private readonly timeout = DEFAULT_TIMEOUT,
  ) {}

  async run(
    text: string,
    values: readonly unknown[] = [],
    { timeout = this.timeout, commit = false } = {},
  ): Promise<Reply> {
    if (values.length === 0 && /;\s*\S/.test(text)) return this.#runScript(text, timeout, commit);

    const parameters = values.map(toParameter);
    const megabytes = parameters.reduce((sum, value) => sum + (value?.length ?? 0), 0) / 1e6;
    const limit = timeout + Math.floor(megabytes) * 1_000;
    const messages = statement(text, parameters);
    const bytes = Buffer.concat([
      ...this.#prepare(limit),
      ...messages,
      commit ? COMMIT : NOTHING,
      SYNC,
    ]);
    return this.wire.send(bytes, text, limit);
  }

  async commit(): Promise<void> {
    if (this.#isOpen) await this.wire.send(script('COMMIT'), 'COMMIT', this.timeout);
  }

  async rollBack(): Promise<void> {
    // This fails only on a lost connection, and then the server rolls back.
    if (this.#isOpen) await this.wire.send(ROLLBACK, 'ROLLBACK', DEFAULT_TIMEOUT).catch(() => {});
  }

  /** The server reads a whole script before it runs any of it, so the settings must go ahead. */
  async #runScript(text: string, timeout: number, commit: boolean): Promise<Reply> {
    const preparation = this.#prepare(timeout);
    if (preparation.length > 0) {
      await this.wire.send(Buffer.concat([...preparation, SYNC]), 'BEGIN', DEFAULT_TIMEOUT);
    }
    const body = text.replace(/^\s*BEGIN\s*;(.*;)\s*COMMIT[\s;]*$/is, '$1');
    return this.wire.send(script(commit ? `${body}\n;COMMIT` : body), text, timeout);
  }

  #prepare(timeout: number): Buffer[] {
    const messages = this.#isOpen ? [] : [BEGIN];
    if (timeout !== this.#timeoutInForce) {
      messages.push(settingsFor(this.wire.serverMayTimeOut ? Math.ceil(timeout) : 0));
    }
    this.#isOpen = true;
    this.#timeoutInForce = timeout;
    return messages;
  }
}

export async function runStatement<Row>(
  wire: Wire,
  text: string,
  values?: readonly unknown[],
  { timeout }: StatementOptions = {},
): Promise<{ rows: Row[] }> {
  const transaction = new Transaction(wire, timeout);
  try {
    const { rows } = STANDS_ALONE.test(text)
      ? await wire.send(script(text), text, timeout ?? STANDALONE_TIMEOUT)
      : await transaction.run(text, values, { commit: true });
    return { rows: rows as Row[] };
  } catch (error) {
    await transaction.rollBack();
    throw error;
  }
}

export async function runTransaction<Result>(
  wire: Wire,
  work: (tx: Statements) => Promise<Result>,
  { timeout }: StatementOptions = {},
): Promise<Result> {
  const transaction = new Transaction(wire, timeout);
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
