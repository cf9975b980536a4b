import { AsyncConfigurationError } from 'nestjs-async';
import { invalidOption, type OptionParser } from 'nestjs-async/internal';

// The drivers are described by their shape, so that these types need neither of them installed.

/** Runs one statement, with `$1`, `$2`… for its values. */
export interface Queryable {
  query<Row = Record<string, unknown>>(text: string, values?: unknown[]): Promise<{ rows: Row[] }>;
}

interface Driver {
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[] }>;
}

/** A connection that was checked out of a `pg` Pool. */
export interface PgClient {
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[]; command: string }>;
  on(event: 'error', listener: () => void): unknown;
  off(event: 'error', listener: () => void): unknown;
  release(destroy?: boolean): void;
}

export interface PgPool extends Driver {
  readonly totalCount: number;
  connect(): Promise<PgClient>;
}

export interface PGliteLike extends Driver {
  exec(text: string): Promise<unknown>;
  transaction<Result>(work: (tx: Driver) => Promise<Result>): Promise<Result>;
}

/** A `postgres://` URL, a `pg` Pool or a PGlite instance. */
export type DatabaseSource = string | PgPool | PGliteLike;

function hasMembers(value: unknown, ...names: string[]): boolean {
  return typeof value === 'object' && value !== null && names.every((name) => name in value);
}

export function isPGlite(value: unknown): value is PGliteLike {
  return hasMembers(value, 'query', 'exec', 'transaction');
}

function isPool(value: unknown): value is PgPool {
  // A single pg Client has `connect` and `query` too, but no count.
  return hasMembers(value, 'query', 'connect', 'totalCount');
}

const EXPECTED = 'a postgres:// URL, a pg Pool or a PGlite instance';

export const parseDatabase: OptionParser<DatabaseSource> = (value, label) => {
  if (isPool(value) || isPGlite(value)) return value;
  if (typeof value !== 'string') throw invalidOption(label, EXPECTED, value);

  const [, scheme, rest] = /^([a-z][a-z\d+]*):\/\/(.*)$/is.exec(value.trim()) ?? [];
  if (scheme && /^postgres(ql)?$/i.test(scheme)) return `${scheme.toLowerCase()}://${rest}`;
  // The text is never shown: it may hold a password.
  const given = scheme ? `a ${scheme}:// URL` : value.trim() ? 'text of another form' : 'empty';
  throw new AsyncConfigurationError(`${label} must be ${EXPECTED}, but it is ${given}.`);
};
