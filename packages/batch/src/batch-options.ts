import { type Duration } from 'nestjs-async';
import { functionOf, invalidOption, parseDuration, parseFlag } from 'nestjs-async/internal';
import { parsePositiveDuration, readOptions } from 'nestjs-async/internal';
import { parseDatabase, parseSchemaName, type DatabaseSource } from 'nestjs-async/internal/sql';

export type BeginTransaction = (run: (tx: unknown) => Promise<unknown>) => PromiseLike<unknown>;

export interface BatchModuleOptions {
  /** Holds the job repository: a `postgres://` URL, a `pg` Pool or a PGlite instance. */
  database: DatabaseSource;
  /** Default `'nestjs_async'`. Two applications on one database each need their own. */
  schema?: string;
  /**
   * Opens each chunk's transaction with your ORM, on the same database, so that writers get its
   * handle: `(run) => dataSource.transaction(run)`.
   */
  transaction?: BeginTransaction;
  /**
   * With `false` this process runs no batch: its launches wait for another process. An explicit
   * `true` also keeps a process alive that has no server. Default: it runs them.
   */
  workers?: boolean | string;
  /** How long after its process was last heard of an execution counts as crashed. Default 20 s. */
  lease?: Duration;
  /** How often to look for executions that are interrupted or waiting. Default 5 s. */
  pollInterval?: Duration;
}

export interface BatchSettings extends BatchModuleOptions {
  schema: string;
  workers: boolean | undefined;
  lease: number;
  pollInterval: number;
}

function parseLease(value: unknown, label: string): number {
  const millis = Math.ceil(parseDuration(value, label));
  if (millis >= 100 && millis <= 86_400_000) return millis;
  throw invalidOption(label, "a duration from '100ms' to '1d'", value);
}

const parsers = {
  database: parseDatabase,
  schema: parseSchemaName,
  transaction: functionOf<BeginTransaction>(),
  workers: parseFlag,
  lease: parseLease,
  pollInterval: parsePositiveDuration,
};

export function parseBatchOptions(given: BatchModuleOptions): BatchSettings {
  const options = readOptions(given, parsers, 'BatchModule');
  return {
    database: parseDatabase(options.database, 'BatchModule.database'),
    schema: parseSchemaName(options.schema, 'BatchModule.schema'),
    transaction: options.transaction,
    workers: options.workers,
    lease: options.lease ?? 20_000,
    pollInterval: options.pollInterval ?? 5_000,
  };
}
