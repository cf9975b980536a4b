import { AsyncConfigurationError } from 'nestjs-async';
import { processWide, readOptions } from 'nestjs-async/internal';
import { adapterOfOrm, adapterOfProvider, parseAdapter } from './adapters/index.js';
import type { OrmAdapter } from './adapters/support.js';
import { followSuspensions, isTransactionHost } from './adapters/transaction-host.js';
import { Tracker } from './tracker.js';
import type { TransactionAdapter } from './transaction-adapter.js';

const NAME = 'trackTransactionsOf()';

/** One for each ORM, so that `trackTransactionsOf` also has its effect on a tracked provider. */
const trackers = processWide('orm-trackers', () => new WeakMap<object, Tracker<unknown>>());

function trackerFor(
  orm: object,
  adapter: TransactionAdapter & Partial<OrmAdapter>,
): Tracker<unknown> {
  const owner = adapter.ownerOf?.(orm) ?? orm;
  const tracker = trackers.get(owner) ?? new Tracker<unknown>(adapter, { isAsked: false });
  trackers.set(owner, tracker);
  return tracker;
}

/** Tracks a provider's instance unasked, if it is an ORM or manages its transactions. Any other value is not touched. */
export function trackIfOrm(instance: unknown): void {
  if (isTransactionHost(instance)) return followSuspensions(instance);
  const adapter = adapterOfProvider(instance);
  adapter?.track(instance, trackerFor(instance as object, adapter));
}

/**
 * Makes each transaction that is opened through this ORM known to listeners and durable jobs. It
 * changes this one instance, and returns it. An ORM that is a provider does not need it.
 *
 * @example
 * const dataSource = trackTransactionsOf(new DataSource(options));
 */
export function trackTransactionsOf<Orm extends object>(
  orm: Orm,
  options: { adapter?: TransactionAdapter } = {},
): Orm {
  const own = readOptions(options, { adapter: parseAdapter }, NAME).adapter;
  const adapter = adapterOfOrm(orm, own);
  if (!adapter?.track) {
    throw new AsyncConfigurationError(
      typeof (orm as Partial<PromiseLike<unknown>> | undefined)?.then === 'function'
        ? `${NAME} got a promise. Await it first.`
        : `${NAME} takes a TypeORM DataSource, a PrismaClient, or an instance of Drizzle, Kysely, ` +
            'Knex, Sequelize, MikroORM, PGlite or postgres.js. For another library, give it ' +
            '{ adapter } with a TransactionAdapter. For a pool of pg or mysql2, use trackTransaction().',
    );
  }
  const tracker = adapter === own ? new Tracker(adapter) : trackerFor(orm, adapter);
  tracker.isAsked = true;
  adapter.track(orm, tracker);
  return orm;
}
