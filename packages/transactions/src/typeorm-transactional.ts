import { AsyncConfigurationError } from 'nestjs-async';
import { loadPeer } from 'nestjs-async/internal';
import type { EntityManager } from 'typeorm';
import { trackTransaction } from './track-transaction.js';

const NAME = 'withTypeOrmTransactionEvents()';

type Callback = (manager: EntityManager) => Promise<unknown>;

/**
 * Makes the transactions of typeorm-transactional's `@Transactional` known. That library's own
 * hooks cannot serve: none runs before the commit, and they fire without a transaction too.
 *
 * @example
 * await withTypeOrmTransactionEvents(addTransactionalDataSource(dataSource));
 * @param name the name that the data source was added under
 */
export async function withTypeOrmTransactionEvents<
  Source extends { transaction(...args: never[]): Promise<unknown> },
>(dataSource: Source, name = 'default'): Promise<Source> {
  // The package's entry point does not export the context that its repositories read.
  const library = await loadPeer(
    NAME,
    'typeorm-transactional',
    () => import('typeorm-transactional/dist/common/index.js'),
  );
  if ((library.getDataSourceByName(name) as unknown) !== dataSource) {
    throw new AsyncConfigurationError(
      `${NAME} got a data source that typeorm-transactional does not know as '${name}'. ` +
        'Call addTransactionalDataSource() first, and pass the same name to both.',
    );
  }
  if (String(library.getTransactionalOptions().storageDriver) === 'CLS_HOOKED') {
    throw new AsyncConfigurationError(
      `${NAME} cannot keep tasks and listeners out of the caller's transaction under cls-hooked. ` +
        'Call initializeTransactionalContext({ storageDriver: StorageDriver.AUTO }).',
    );
  }

  const context = library.getTransactionalContext();
  const currentManager = (): EntityManager | null =>
    library.getEntityManagerByDataSourceName(context, name);
  const withManager = (
    manager: EntityManager | null,
    work: () => Promise<unknown>,
  ): Promise<unknown> =>
    context.run(() => {
      library.setEntityManagerByDataSourceName(context, name, manager);
      return work();
    });
  const transaction = dataSource.transaction.bind(dataSource) as (
    ...args: unknown[]
  ) => Promise<unknown>;

  dataSource.transaction = (...args: unknown[]) => {
    const work = args.pop() as Callback;
    const callersManager = currentManager();
    const ownHooks = library.getHookInContext(context);
    // NOT_SUPPORTED takes the manager away and brings hooks of its own. An end does only the first.
    const isSuspended = (): boolean =>
      !currentManager() && (library.getHookInContext(context) ?? ownHooks) !== ownHooks;
    // The library clears the manager when the work returns; the outer layer keeps it for
    // before-commit listeners.
    return trackTransaction(
      (run: Callback) =>
        transaction(...args, (manager: EntityManager) => withManager(manager, () => run(manager))),
      (manager) => withManager(callersManager, () => work(manager)),
      { isSuspended },
    );
  };
  return dataSource;
}
