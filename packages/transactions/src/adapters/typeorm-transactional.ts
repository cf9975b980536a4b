import { loadPeer, logError } from 'nestjs-async/internal';
import type { EntityManager } from 'typeorm';
import { frames } from '../current-transaction.js';

type Library = typeof import('typeorm-transactional/dist/common/index.js');

/** `addTransactionalDataSource` writes the data source's name here, maybe after the boot. */
export const ADDED_AS = '@transactional/data-source';

/** The package's entry point does not export the context that its repositories read. */
export const loadLibrary = (neededBy: string): Promise<Library> =>
  loadPeer(
    neededBy,
    'typeorm-transactional',
    () => import('typeorm-transactional/dist/common/index.js'),
  );

let loading: Promise<Library | void> | undefined;

/**
 * Runs the callback of a transaction on a data source that typeorm-transactional manages. That
 * library's own hooks cannot serve: none runs before the commit, and they fire without a transaction too.
 */
export async function followPropagation(
  source: { [ADDED_AS]?: string },
  manager: object,
  work: () => unknown,
): Promise<unknown> {
  // Nobody may have asked for the tracking, so the transaction must not fail for it.
  const library = await (loading ??= loadLibrary('Tracking @Transactional()').catch((error) =>
    logError('Jobs and events under NOT_SUPPORTED will follow the suspended transaction', error),
  ));
  const name = source[ADDED_AS]!;
  if (!library || library.getDataSourceByName(name) !== source) return work();
  const context = library.getTransactionalContext();
  const ownHooks = library.getHookInContext(context);
  // Each transaction that the library opens has hooks.
  if (!ownHooks) return work();

  const currentManager = (): unknown => library.getEntityManagerByDataSourceName(context, name);
  // NOT_SUPPORTED takes the manager away and brings hooks of its own. An end does only the first.
  const isSuspended = (): boolean =>
    !currentManager() && (library.getHookInContext(context) ?? ownHooks) !== ownHooks;
  const { scope, outer } = frames.getStore()!;
  return frames.run({ scope, outer, isSuspended }, async () => {
    const result = await work();
    if (!scope.isWatched || !scope.isOpen || currentManager()) return result;
    // The library has taken the manager away, and the repositories of before-commit listeners need it.
    library.setEntityManagerByDataSourceName(context, name, manager as EntityManager);
    try {
      await scope.drain();
      return result;
    } finally {
      library.setEntityManagerByDataSourceName(context, name, null);
    }
  });
}
