import { hasMethods, processWide } from 'nestjs-async/internal';
import { hiddenField } from '../hidden-field.js';
import type { HandleDescription, TransactionTracker } from '../transaction-adapter.js';
import {
  intercept,
  interceptorOf,
  peekMethods,
  propertyOf,
  sqlFrom,
  type OrmAdapter,
} from './support.js';

interface Command<Result = unknown> {
  execute(): Promise<Result>;
}

interface Builder {
  setIsolationLevel(level: unknown): Builder;
  setAccessMode(mode: unknown): Builder;
  /** The builder of `startTransaction()` takes no callback. */
  execute(work?: (db: Kysely) => unknown): Promise<unknown>;
}

/** The methods that give a new instance. Those with a `$` came with Kysely 0.29. */
const COPIES = [
  'withPlugin',
  'withoutPlugins',
  'withSchema',
  'withTables',
  '$extendTables',
  '$omitTables',
  '$pickTables',
] as const;

export interface Kysely extends Record<(typeof COPIES)[number], (...args: unknown[]) => Kysely> {
  isTransaction: boolean;
  transaction(): Builder;
  startTransaction(): Builder;
  connection(): { execute(work: (db: Kysely) => unknown): Promise<unknown> };
  selectNoFrom(select: (builder: { val(value: 1): { as(name: string): unknown } }) => unknown): {
    compile(): { sql: string };
  };
  executeQuery(query: object): Promise<{ rows: unknown }>;
  getExecutor(): {
    adapter: object;
    provideConnection(use: (connection: object) => unknown): Promise<unknown>;
  };
}

interface Controlled extends Kysely {
  commit(): Command;
  rollback(): Command;
  savepoint(name: string): Command<Controlled>;
  rollbackToSavepoint(name: string): Command<Controlled>;
  releaseSavepoint(name: string): Command<Controlled>;
}

type Tracker = TransactionTracker<Kysely>;

/** Kysely's objects are immutable, so one transaction has many handles. They share this. */
interface State {
  description: HandleDescription;
  /** The names of the open savepoints, from the outside in. */
  savepoints: string[];
}

const states = processWide('kysely-states', () => hiddenField<State>());

/** Of each builder and each handle. */
const trackers = processWide('kysely-trackers', () => hiddenField<Tracker>());

const isKysely = (value: object): boolean => hasMethods(value, 'selectNoFrom', 'executeQuery');

export const kysely: OrmAdapter<Kysely, Kysely> = {
  isHandle: (value) => isKysely(value) && (value as Kysely).isTransaction,
  describe: (trx) => stateOf(trx).description,
  watch,
  isOrm: (value) => isKysely(value) && !(value as Kysely).isTransaction,
  // All its state is private, so only its class tells it from a mock.
  isProvider: (value) =>
    peekMethods(value, 'selectNoFrom', 'executeQuery', 'getExecutor', 'withoutPlugins') &&
    ['isTransaction', 'introspection', 'dynamic'].every(
      (key) => 'get' in (propertyOf(value, key) ?? {}),
    ) &&
    !(value as Kysely).isTransaction,
  track,
};

function stateOf(trx: Kysely): State {
  let state = states.get(trx);
  if (!state) states.set(trx, (state = { description: describe(trx), savepoints: [] }));
  return state;
}

interface Dialect {
  /** Kysely does not name its dialect, but the dialect shows in the SQL that it writes. */
  readonly sample: string;
  /** Kysely's own dialect runs on pg, which writes local time. postgres.js and PGlite write UTC. */
  isPg: boolean;
  /** Until `isPg` is known. */
  ready?: Promise<unknown> | undefined;
}

const dialects = new WeakMap<object, Dialect>();

function dialectOf(trx: Kysely): Dialect {
  const executor = trx.getExecutor();
  const known = dialects.get(executor.adapter);
  if (known) return known;
  const query = trx.withoutPlugins().selectNoFrom((builder) => builder.val(1).as('a'));
  const dialect: Dialect = { sample: query.compile().sql, isPg: false };
  dialects.set(executor.adapter, dialect);
  dialect.ready = executor
    .provideConnection((connection) => connection.constructor.name === 'PostgresConnection')
    .then((isPg) => Object.assign(dialect, { isPg, ready: undefined }));
  return dialect;
}

function describe(trx: Kysely): HandleDescription {
  const dialect = dialectOf(trx);
  const raw = sqlFrom(async (sql, parameters) => {
    const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] };
    // A plugin such as CamelCasePlugin would rename our columns.
    return (await trx.withoutPlugins().executeQuery({ sql, parameters, query, queryId: {} })).rows;
  });
  return {
    id: trx,
    sql: dialect.sample.includes('$1') ? raw : undefined,
    mysql: dialect.sample.includes('`') ? raw : undefined,
    utcOffset: (date) => (dialect.isPg ? 0 - date.getTimezoneOffset() : 0),
    ready: dialect.ready,
  };
}

function interceptCopies(db: Kysely, adopt: (copy: Kysely, original: Kysely) => Kysely): void {
  for (const method of COPIES) {
    if (hasMethods(db, method))
      intercept(db, method, (make, args, self) => adopt(make(...args), self));
  }
}

function track(db: Kysely, tracker: Tracker): Kysely {
  interceptCopies(db, (copy) => track(copy, tracker));
  intercept(db, 'transaction', (make) => trackBuilder(make(), tracker));
  // It came with Kysely 0.28.
  if (hasMethods(db, 'startTransaction')) {
    intercept(db, 'startTransaction', (make) => trackBuilder(make(), tracker));
  }
  intercept(db, 'connection', (make) => {
    const builder = make();
    intercept(builder, 'execute', (execute, [work]) => execute((one) => work(track(one, tracker))));
    return builder;
  });
  return db;
}

function trackBuilder(builder: Builder, tracker: Tracker): Builder {
  trackers.set(builder, tracker);
  interceptBuilder(builder);
  return builder;
}

const interceptBuilder = interceptorOf<Builder>((prototype) => {
  for (const setter of ['setIsolationLevel', 'setAccessMode'] as const) {
    if (!hasMethods(prototype, setter)) continue;
    intercept(prototype, setter, (set, [value], self) =>
      trackBuilder(set(value), trackers.get(self)!),
    );
  }
  intercept(prototype, 'execute', (execute, [work], self) => {
    const tracker = trackers.get(self)!;
    return work ? tracker.run(execute, work) : tracker.begin(() => execute() as Promise<Kysely>);
  });
});

/** Makes the copy another handle of the same transaction. */
function shareState<Copy extends Kysely>(copy: Copy, original: Kysely): Copy {
  states.set(copy, stateOf(original));
  watch(copy, trackers.get(original)!);
  return copy;
}

const interceptHandle = interceptorOf<Kysely>((prototype) =>
  interceptCopies(prototype, shareState),
);

function watch(trx: Kysely, tracker: Tracker): void {
  trackers.set(trx, tracker);
  interceptHandle(trx);
  if ('commit' in trx) watchControlled(trx as Controlled, tracker);
}

function watchControlled(trx: Controlled, tracker: Tracker): void {
  const { savepoints } = stateOf(trx);
  const share = (copy: Controlled): Controlled => shareState(copy, trx);
  const command = (execute: () => Promise<unknown>): Command => ({ execute });
  const nothing = (): Promise<void> => Promise.resolve();
  const rollback = trx.rollback.bind(trx);

  /** The database ends the savepoints inside another with it, and needs no statement for them. */
  async function releaseDownTo(depth: number): Promise<void> {
    for (; savepoints.length > depth; savepoints.pop()) await tracker.commit(trx, nothing, nothing);
  }

  async function rollBackDownTo(depth: number): Promise<void> {
    for (; savepoints.length > depth; savepoints.pop()) await tracker.rollback(trx, nothing);
  }

  async function setSavepoint(name: string, send: Command<Controlled>): Promise<Kysely> {
    const copy = await tracker.begin(() => send.execute().then(share), trx);
    savepoints.push(name);
    return copy;
  }

  intercept(trx, 'commit', (commit) =>
    command(async () => {
      await releaseDownTo(0);
      await tracker.commit(
        trx,
        () => commit().execute(),
        () => rollback().execute(),
      );
    }),
  );
  intercept(trx, 'rollback', () =>
    command(async () => {
      await rollBackDownTo(0);
      await tracker.rollback(trx, () => rollback().execute());
    }),
  );
  intercept(trx, 'savepoint', (savepoint, [name]) =>
    command(() => setSavepoint(name, savepoint(name))),
  );
  intercept(trx, 'releaseSavepoint', (release, [name]) =>
    command(async () => {
      if (!savepoints.includes(name)) return share(await release(name).execute());
      await releaseDownTo(savepoints.lastIndexOf(name) + 1);
      const copy = await tracker.commit(trx, () => release(name).execute(), nothing);
      savepoints.pop();
      return share(copy);
    }),
  );
  intercept(trx, 'rollbackToSavepoint', (rollbackTo, [name]) =>
    command(async () => {
      if (savepoints.includes(name)) await rollBackDownTo(savepoints.lastIndexOf(name));
      // The savepoint stays, and is empty again.
      return setSavepoint(name, rollbackTo(name));
    }),
  );
}
