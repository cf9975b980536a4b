import { endsWithin, retryOutages } from 'nestjs-async/internal';
import { causeChain, messageOf } from 'nestjs-async/internal/codec';
import type { Declaration, EngineContext, JobEngine } from 'nestjs-async/internal/engine';
import type { JobEngineFactory } from 'nestjs-async/internal/engine';
import { codeOf, isFatal, isOutage } from 'nestjs-async/internal/sql';
import { openDatabase, type DatabaseSource } from 'nestjs-async/internal/sql';
import { ApplicationTransactions } from './application-transactions.js';
import { PostgresJobControls } from './controls.js';
import { Inbox } from './inbox.js';
import { Kinds } from './kinds.js';
import { PostgresJobReader } from './reader.js';
import { Registry } from './registry.js';
import { PostgresScheduleStore } from './schedule-store.js';
import { prepareTables } from './schema/schema.js';
import { asJson, Store } from './store.js';
import { PostgresTestControls } from './test-controls.js';
import { CLOSE_WAIT_MILLIS, PostgresWorkerStore } from './worker-store.js';
import { PostgresWorkflowStore } from './workflow-store.js';
import { PostgresJobWriter } from './writer.js';

/** A bad value, a broken constraint, a value that is too large, or an error that a trigger raised. */
const COMES_FROM_DATA = /^((22|23|54)\w{3}|P0001)$/;

/** An unknown database, user, password or host, or a port on which nothing listens. */
const CANNOT_CONNECT = /^(3D000|28\w{3}|ENOTFOUND|EAI_AGAIN|ECONNREFUSED)$/;

/** Enough for a silent connection, and less than a migration waits for a busy table. */
const BOOT_RETRY_MILLIS = 15_000;

export function postgresEngine(source: DatabaseSource, schema: string): JobEngineFactory {
  return {
    async open(context) {
      const database = await openDatabase(source, 'DurableModule');
      try {
        // The pool may hold dead connections, and each step can be made again.
        const lastTry = performance.now() + BOOT_RETRY_MILLIS;
        const mayRetry = (error: unknown): boolean =>
          isOutage(error) && performance.now() < lastTry;
        await retryOutages(() => prepareTables(database, schema), mayRetry);
        const store = new Store(database, schema, (error) => context.onTrouble(error));
        return new PostgresEngine(store, await ApplicationTransactions.open(store), context);
      } catch (error) {
        await database.close();
        const code = codeOf(error) ?? '';
        if (!CANNOT_CONNECT.test(code)) throw error;
        throw new Error(
          `DurableModule cannot connect to its database: ${messageOf(error) || code}. ` +
            'Check its `database` option, and that the server is running.',
          { cause: error },
        );
      }
    },
  };
}

/** Jobs in PostgreSQL. Each decision is one call of a function in `schema/`. */
class PostgresEngine implements JobEngine {
  readonly writer: PostgresJobWriter;
  readonly worker: PostgresWorkerStore;
  readonly reader: PostgresJobReader;
  readonly controls: PostgresJobControls;
  readonly workflows: PostgresWorkflowStore;
  readonly schedules: PostgresScheduleStore;
  readonly testing: PostgresTestControls;
  readonly #kinds = new Kinds();
  readonly #inbox: Inbox;
  readonly #registry: Registry;
  /** The last tentative declaration and the last firm one, in case the database loses them. */
  readonly #declared = new Map<boolean, Declaration>();

  constructor(
    private readonly store: Store,
    transactions: ApplicationTransactions,
    context: EngineContext,
  ) {
    const inbox = (this.#inbox = new Inbox(store, context));
    const declareAgain = async (): Promise<void> => {
      for (const each of this.#declared.values()) await this.#send({ ...each, isTentative: true });
    };
    const registry = (this.#registry = new Registry(store, declareAgain));
    const forgetCounts = (): void => this.reader.forgetCounts();
    this.writer = new PostgresJobWriter(store, this.#kinds, inbox, transactions);
    this.worker = new PostgresWorkerStore(store, this.#kinds, inbox, registry);
    this.reader = new PostgresJobReader(store, inbox, registry);
    this.controls = new PostgresJobControls(store, inbox, forgetCounts);
    this.workflows = new PostgresWorkflowStore(store, inbox, transactions);
    this.schedules = new PostgresScheduleStore(store, inbox);
    this.testing = new PostgresTestControls(store, inbox, forgetCounts);
  }

  async declare(declaration: Declaration): Promise<void> {
    this.#declared.set(declaration.isTentative ?? false, declaration);
    for (const method of declaration.methods) this.#kinds.learn({ ...method, classes: [] });
    await this.#send(declaration);
  }

  async #send({ queues, methods, isTentative = false }: Declaration): Promise<void> {
    const limits = methods.flatMap(({ concurrencyLimit, rateLimit }) => [
      ...(concurrencyLimit ? [{ kind: 'concurrency', ...concurrencyLimit }] : []),
      ...(rateLimit ? [{ kind: 'rate', ...rateLimit }] : []),
    ]);
    await this.store.call('durable_declare', [asJson(queues), asJson(limits), isTentative]);
  }

  isOutage(error: unknown): boolean {
    return !causeChain(error).some(
      (link) => !isFatal(link) && COMES_FROM_DATA.test(codeOf(link) ?? ''),
    );
  }

  async ping(): Promise<{ backlog: number }> {
    const select = `SELECT count(*)::float8 AS backlog FROM ${this.store.schema}.durable_inbox`;
    return (await this.store.rows<{ backlog: number }>(select))[0]!;
  }

  /** Our connections keep the process alive only while they are in use. */
  async unref(): Promise<void> {
    const finish = async (): Promise<void> => {
      await Promise.all([this.#inbox.stop(), this.worker.unwatch()]);
      await this.store.news.close();
    };
    await endsWithin(CLOSE_WAIT_MILLIS, finish().catch(this.store.onTrouble));
  }

  async close(): Promise<void> {
    await this.unref();
    this.#registry.close();
    await this.store.database.close();
  }
}
