import { AsyncConfigurationError } from 'nestjs-async';
import { loadLibrary } from './adapters/typeorm-transactional.js';
import { trackTransactionsOf } from './track-transactions-of.js';

const NAME = 'withTypeOrmTransactionEvents()';

/**
 * Makes the transactions of typeorm-transactional's `@Transactional` known. A data source that is a
 * provider does not need it.
 *
 * @example
 * await withTypeOrmTransactionEvents(addTransactionalDataSource(dataSource));
 * @param name the name that the data source was added under
 */
export async function withTypeOrmTransactionEvents<
  Source extends { transaction(...args: never[]): Promise<unknown> },
>(dataSource: Source, name = 'default'): Promise<Source> {
  const library = await loadLibrary(NAME);
  if ((library.getDataSourceByName(name) as unknown) !== dataSource) {
    throw new AsyncConfigurationError(
      `${NAME} got a data source that typeorm-transactional does not know as '${name}'. ` +
        'Call addTransactionalDataSource() first, and pass the same name to both.',
    );
  }
  return trackTransactionsOf(dataSource);
}
