import type { Duration } from 'nestjs-async';
import { functionOf, invalidOption, parseDuration, readOptions } from 'nestjs-async/internal';
import { parseDatabase, type DatabaseSource } from 'nestjs-async/internal/sql';

export type BeginTransaction = (run: (tx: unknown) => Promise<unknown>) => PromiseLike<unknown>;

export interface BatchModuleOptions {
  /** Holds the job repository: a `postgres://` URL, a `pg` Pool or a PGlite instance. */
  database: DatabaseSource;
  /**
   * Opens each chunk's transaction with your ORM, on the same database, so that writers get its
   * handle: `(run) => dataSource.transaction(run)`.
   */
  transaction?: BeginTransaction;
  /** How long after its process was last heard of an execution counts as crashed. Default 20 s. */
  lease?: Duration;
}

export interface BatchSettings extends BatchModuleOptions {
  lease: number;
}

function parseLease(value: unknown, label: string): number {
  const millis = Math.ceil(parseDuration(value, label));
  if (millis >= 100 && millis <= 86_400_000) return millis;
  throw invalidOption(label, "a duration from '100ms' to '1d'", value);
}

export function parseBatchOptions(given: BatchModuleOptions): BatchSettings {
  const { database, transaction, lease } = readOptions(
    given,
    { database: parseDatabase, transaction: functionOf<BeginTransaction>(), lease: parseLease },
    'BatchModule',
  );
  return {
    database: parseDatabase(database, 'BatchModule.database'),
    transaction,
    lease: lease ?? 20_000,
  };
}
