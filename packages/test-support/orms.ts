// Every supported ORM behind one interface. Each is loaded only when a test opens it.
import { openMysql2, openPg, openPglite, openPostgresJs } from './orm-openers/drivers.js';
import * as libraries from './orm-openers/libraries.js';
import type { Orm } from './orm-openers/orm.js';

export { openMysql2, openPg, openPostgresJs, type Orm };
export const { openTypeOrm, openPrisma, openKysely, openKnex, openSequelize, openMikroOrm } =
  libraries;
export const { openDrizzle } = libraries;

export interface OrmEntry<Source = string> {
  name: string;
  /** `options` go to the driver, where the opener takes them. */
  open: (source: Source, options?: object) => Promise<Orm>;
  /** A bare pool, which has no transaction method for `trackTransactionsOf` to follow. */
  isPool?: boolean;
  /** The library has no savepoints with a callback, so `savepoint` sends its own SQL. */
  hasRawSavepoints?: boolean;
  /** It has `beginManually`. */
  isManual?: boolean;
  /** It has `saveEntity`. */
  hasHooks?: boolean;
}

const ON_BOTH: OrmEntry[] = [
  { name: 'TypeORM', open: (url) => openTypeOrm(url), isManual: true, hasHooks: true },
  { name: 'TypeORM 0.3', open: (url) => openTypeOrm(url, '0.3'), isManual: true, hasHooks: true },
  { name: 'Prisma', open: (url) => openPrisma(url, 7) },
  { name: 'Prisma 6', open: (url) => openPrisma(url, 6), hasRawSavepoints: true },
  { name: 'Drizzle', open: libraries.openDrizzle },
  {
    name: 'Kysely',
    open: (url, options) => openKysely(url, undefined, '0.28', options),
    hasRawSavepoints: true,
    isManual: true,
  },
  {
    name: 'Kysely 0.29',
    open: (url) => openKysely(url, undefined, '0.29'),
    hasRawSavepoints: true,
    isManual: true,
  },
  { name: 'Knex', open: openKnex, isManual: true },
  { name: 'Sequelize', open: openSequelize, isManual: true, hasHooks: true },
  { name: 'MikroORM', open: openMikroOrm, isManual: true, hasHooks: true },
];

/** Open each with the URL of `createDatabase()`. */
export const POSTGRES_ORMS: OrmEntry[] = [
  { name: 'pg', open: openPg, isPool: true, hasRawSavepoints: true },
  { name: 'postgres.js', open: openPostgresJs },
  ...ON_BOTH,
  { name: 'Prisma, extended', open: (url) => openPrisma(url, 7, true) },
  { name: 'Prisma 6, extended', open: (url) => openPrisma(url, 6, true), hasRawSavepoints: true },
  { name: 'Drizzle on postgres.js', open: libraries.openDrizzleOnPostgresJs },
  {
    name: 'Kysely on postgres.js',
    open: (url) => openKysely(url, 'postgres.js'),
    hasRawSavepoints: true,
    isManual: true,
  },
];

/** Open each with the URL of `useMariaDb()`. */
export const MARIADB_ORMS: OrmEntry[] = [
  { name: 'mysql2', open: openMysql2, isPool: true, hasRawSavepoints: true },
  ...ON_BOTH,
];

/** The PGlite instance remains the caller's to close. */
export const PGLITE_ORMS: OrmEntry<Parameters<typeof openPglite>[0]>[] = [
  { name: 'PGlite', open: openPglite, hasRawSavepoints: true },
  { name: 'Drizzle on PGlite', open: libraries.openDrizzleOnPglite },
];
