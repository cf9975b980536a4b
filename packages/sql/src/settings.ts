// Every setting is local to its transaction, so none stays behind, whatever pooler is in between.

import { DEFAULT_TIMEOUT } from './deadline.js';
import { commands } from './protocol.js';

type Settings = Readonly<Record<string, string>>;

const ENCODING: Settings = { client_encoding: 'UTF8' };

const FORMATS: Settings = {
  standard_conforming_strings: 'on',
  DateStyle: 'ISO',
  TimeZone: 'UTC',
  extra_float_digits: '1',
  bytea_output: 'hex',
  // Compiling takes far longer than any of our statements.
  jit: 'off',
};

// pg_catalog is searched first unless the path names it, so it is replaced there by an empty name.
// The rest of the path stays, for triggers that the application has put on our tables.
const CATALOG_FIRST = `pg_catalog.set_config('search_path',
  pg_catalog.replace(pg_catalog.current_setting('search_path'), 'pg_catalog', '""'), true)`;

/** 0 turns them off. */
export function timeouts(limit: number): Settings {
  return {
    statement_timeout: String(limit),
    // A little sooner, so that the error says that the wait was for a lock.
    lock_timeout: String(Math.ceil(limit * 0.9)),
    idle_in_transaction_session_timeout: String(limit),
  };
}

/** @param settings constants of ours, since they are written into the statement */
export function setLocal(settings: Settings = {}): Buffer {
  const entries = Object.entries(settings);
  return commands(...entries.map(([name, value]) => `SET LOCAL ${name} = '${value}'`));
}

/** One query that gives no row. */
function build(timeout: number, isSelfContained: boolean): Buffer {
  const calls = Object.entries({
    ...ENCODING,
    ...(!isSelfContained && FORMATS),
    ...timeouts(timeout),
  }).map(([name, value]) => `pg_catalog.set_config('${name}', '${value}', true)`);
  if (!isSelfContained) calls.push(CATALOG_FIRST);
  return commands(`SELECT WHERE ARRAY[${calls.join(', ')}] IS NULL`);
}

const [USUAL, USUAL_SELF_CONTAINED] = [false, true].map(
  (isSelfContained) =>
    new Map([0, DEFAULT_TIMEOUT].map((timeout) => [timeout, build(timeout, isSelfContained)])),
);

export function ourSettings(timeout: number, isSelfContained = false): Buffer {
  return (
    (isSelfContained ? USUAL_SELF_CONTAINED : USUAL)!.get(timeout) ??
    build(timeout, isSelfContained)
  );
}
