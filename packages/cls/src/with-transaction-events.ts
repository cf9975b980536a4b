import { checkPeer, invalidOption, readOptions } from 'nestjs-async/internal';
import { trackTransaction, type TransactionAdapter } from 'nestjs-async/transactions';
import { loadCls, type Cls } from './load-cls.js';

const NAME = 'withTransactionEvents()';

type Wrap = (
  options: unknown,
  work: () => Promise<unknown>,
  setHandle: (handle?: unknown) => void,
  ...rest: unknown[]
) => Promise<unknown>;

interface AdapterOptions {
  wrapWithTransaction: Wrap;
  wrapWithNestedTransaction?: Wrap;
}

type Store = Record<symbol, unknown>;

let cls: Cls | undefined;

/**
 * Makes the transactions of @nestjs-cls/transactional known to listeners and durable jobs.
 * It returns the adapter that it was given. `options.adapter` is for a library that we do not know.
 *
 * @example
 * new ClsPluginTransactional({ adapter: withTransactionEvents(adapter) });
 */
export function withTransactionEvents<
  Adapter extends { optionsFactory: (...args: never[]) => object },
>(adapter: Adapter, options: { adapter?: TransactionAdapter } = {}): Adapter {
  if (typeof (adapter as Partial<Adapter> | undefined)?.optionsFactory !== 'function') {
    throw invalidOption(
      `The argument of ${NAME}`,
      'an adapter for ClsPluginTransactional',
      adapter,
    );
  }
  checkPeer(NAME, '@nestjs-cls/transactional');
  const own = readOptions(
    options,
    { adapter: (value) => value as TransactionAdapter },
    NAME,
  ).adapter;
  const createOptions = adapter.optionsFactory.bind(adapter);
  adapter.optionsFactory = (...args) => {
    const created = createOptions(...args) as AdapterOptions;
    const nested = created.wrapWithNestedTransaction?.bind(created);
    return {
      ...created,
      wrapWithTransaction: tracked(created.wrapWithTransaction.bind(created), false, own),
      wrapWithNestedTransaction: nested && tracked(nested, true, own),
    };
  };
  return adapter;
}

function tracked(wrap: Wrap, savepoint: boolean, adapter: TransactionAdapter | undefined): Wrap {
  return async (options, work, setHandle, ...rest) => {
    const { service } = (cls ??= await loadCls(NAME));
    const currentStore = (): Store | undefined => service.get();
    // The plugin opens a store for each transaction, and puts the handle under a private symbol.
    const ownStore = currentStore()!;
    let handle: unknown;
    let handleKeys: symbol[] = [];

    const noteHandle = (given?: unknown): void => {
      setHandle(given);
      if (given === undefined) return;
      handle = given;
      handleKeys = Object.getOwnPropertySymbols(ownStore).filter((key) => ownStore[key] === given);
    };
    // NotSupported clears the handle in a store of its own. The end clears it in this one.
    const isSuspended = (): boolean => {
      const store = currentStore();
      return store !== ownStore && handleKeys.some((key) => !store?.[key]);
    };
    return trackTransaction(
      (run) => wrap(options, () => run(handle), noteHandle, ...rest),
      () => work(),
      { adapter, savepoint, isSuspended },
    );
  };
}
