import type { Propagator } from 'nestjs-async/context';
import { invalidOption, listOf, parseText, processWide, readOptions } from 'nestjs-async/internal';
import type { OptionParser } from 'nestjs-async/internal';
import { copyData } from './copy-data.js';
import { loadCls, type Cls } from './load-cls.js';

export interface ClsPropagatorOptions {
  /** The keys that `@Durable` jobs store. `CLS_ID` stands for the id. Default: none. */
  persist?: readonly (string | symbol)[];
}

type Store = Record<string | symbol, unknown>;

/** The form in stored jobs and in messages to threads, where a symbol cannot go. */
interface PortableStore {
  id?: unknown;
  values: Record<string, unknown>;
}

const NAME = 'clsPropagator';

const parseKey: OptionParser<string | symbol> = (value, label) => {
  if (typeof value === 'symbol' && value.description === 'CLS_ID') return value;
  if (typeof value === 'string' && !value.includes('.')) return parseText(value, label);
  throw invalidOption(label, 'CLS_ID or a top-level key of the store', value);
};

/**
 * Gives each task its own copy of nestjs-cls's id and string keys. The other symbol keys stay
 * behind: they hold the request, the response, proxy providers and the caller's transaction.
 */
export function clsPropagator(options: ClsPropagatorOptions = {}): Propagator {
  const { persist = [] } = readOptions(options, { persist: listOf(parseKey) }, NAME);
  // Two modules that list it alike, as an application and a thread's entry do, get the same one.
  const signature = JSON.stringify(persist.map(String).sort());
  return processWide(`cls-propagator:${signature}`, () => createPropagator(persist));
}

function createPropagator(persist: readonly (string | symbol)[]): Propagator {
  let cls: Cls;

  const propagator: Propagator<Store> = {
    name: 'cls',
    async setUp() {
      cls = await loadCls(`${NAME}()`);
    },
    capture() {
      const store = cls.service.get() as Store | undefined;
      if (!store) return undefined;
      const copy: Store = { [cls.idKey]: store[cls.idKey] };
      for (const key of Object.keys(store)) copy[key] = copyData(store[key]);
      return copy;
    },
    restore(store, run) {
      cls.service.enterWith(store);
      return run();
    },
    serialize(store, destination): PortableStore | undefined {
      if (destination === 'storage' && persist.length === 0) return undefined;
      const mayLeave = (key: string | symbol): boolean =>
        destination === 'thread' || persist.includes(key);
      const values = Object.fromEntries(Object.entries(store).filter(([key]) => mayLeave(key)));
      return mayLeave(cls.idKey) ? { id: store[cls.idKey], values } : { values };
    },
    deserialize(data) {
      const { id, values } = data as PortableStore;
      return { ...values, [cls.idKey]: id };
    },
  };
  return propagator;
}
