import { AsyncConfigurationError } from 'nestjs-async';
import { readOptions } from 'nestjs-async/internal';
import { adapterOfOrm, parseAdapter } from './adapters/index.js';
import { Tracker } from './tracker.js';
import type { TransactionAdapter } from './transaction-adapter.js';

const NAME = 'trackTransactionsOf()';

/**
 * Makes each transaction that is opened through this ORM known to listeners and durable jobs. It
 * changes this one instance, and returns it.
 *
 * @example
 * const dataSource = trackTransactionsOf(new DataSource(options));
 */
export function trackTransactionsOf<Orm extends object>(
  orm: Orm,
  options: { adapter?: TransactionAdapter } = {},
): Orm {
  const adapter = adapterOfOrm(orm, readOptions(options, { adapter: parseAdapter }, NAME).adapter);
  if (!adapter?.track) {
    throw new AsyncConfigurationError(
      typeof (orm as Partial<PromiseLike<unknown>> | undefined)?.then === 'function'
        ? `${NAME} got a promise. Await it first.`
        : `${NAME} takes a TypeORM DataSource, a PrismaClient, or an instance of Drizzle, Kysely, ` +
            'Knex, Sequelize, MikroORM, PGlite or postgres.js. For another library, give it ' +
            '{ adapter } with a TransactionAdapter. For a pool of pg or mysql2, use trackTransaction().',
    );
  }
  adapter.track(orm, new Tracker(adapter));
  return orm;
}
