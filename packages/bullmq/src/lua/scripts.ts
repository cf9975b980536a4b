import type { JobKind } from 'nestjs-async/internal/engine';
import * as adding from './adding.js';
import * as claiming from './claiming.js';
import { FINISHING } from './finishing.js';
import { INBOXES } from './inboxes.js';
import { LIMITS } from './limits.js';
import * as managing from './managing.js';
import * as migration from './migration.js';
import * as mirroring from './mirroring.js';
import { PRELUDE } from './prelude.js';
import * as reading from './reading.js';
import { RECORDS } from './records.js';
import * as schedules from './schedules.js';
import * as upkeep from './upkeep.js';
import { WAITING } from './waiting.js';
import * as workers from './workers.js';
import * as workflows from './workflows.js';

const SCRIPTS = {
  ...claiming,
  ...adding,
  ...mirroring,
  ...workers,
  ...upkeep,
  ...workflows,
  ...reading,
  ...managing,
  ...schedules,
  ...migration,
};

export type ScriptName = keyof typeof SCRIPTS;

/** In Lua, each of these can use only those before it. */
const SHARED = PRELUDE + RECORDS + LIMITS + WAITING + INBOXES + FINISHING;

const branches = Object.entries(SCRIPTS).map(
  ([name, body]) => `if scriptName == '${name}' then main = function()\n${body}\nend\n`,
);

/** All scripts as one, so that Redis keeps what they share only once. Its first argument picks one. */
export const LUA = /* lua */ `${SHARED}
local main
${branches.join('else')}end
local value = main()
writeKinds()
writeDeferred()
return cjson.encode({ value = value, hasChanges = writeRecords(), hasDroppedHistory = hasDroppedHistory })
`;

/** A list that a script gave. Lua cannot tell an empty list from an empty object. */
export type LuaList<Item> = Item[] | Record<string, never>;

export function fromLua<Item>(list: LuaList<Item>): Item[] {
  return Array.isArray(list) ? list : [];
}

/** The answer of HGETALL, as pairs. */
export function pairsOf(list: LuaList<string>): [string, string][] {
  const flat = fromLua(list);
  return flat.flatMap((field, index) => (index % 2 ? [] : [[field, flat[index + 1] ?? '']]));
}

/** What no script looks into travels as JSON text, which cjson cannot change. */
export function toText(value: object | undefined): string | undefined {
  return value && JSON.stringify(value);
}

export function fromText<Value>(text: string | undefined): Value | undefined {
  return text === undefined ? undefined : (JSON.parse(text) as Value);
}

type Parts = [queue: string, name: string, setup: string, concurrency: unknown, rate: unknown];

/** Reads the text by which the scripts name a kind. */
export function parseKind(text: string): JobKind {
  const [queue, name, setup, , , ...classes] = JSON.parse(text) as [...Parts, ...string[]];
  return { queue, name, setup, classes };
}
