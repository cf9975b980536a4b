import * as adding from './adding.js';
import * as claiming from './claiming.js';
import * as managing from './managing.js';
import { EPILOGUE, PRELUDE } from './prelude.js';
import * as reading from './reading.js';
import * as schedules from './schedules.js';
import { TRANSITIONS } from './transitions.js';
import * as upkeep from './upkeep.js';

const BODIES = { ...adding, ...claiming, ...managing, ...reading, ...schedules, ...upkeep };

export type ScriptName = keyof typeof BODIES;

export const SCRIPTS = Object.entries(BODIES).map(([name, body]) => ({
  name,
  lua: `${PRELUDE}${TRANSITIONS}local function main()\n${body}\nend${EPILOGUE}`,
}));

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

/** Replaces lone surrogates, which make cjson refuse a script's whole input. */
export function wellFormed(text: string): string {
  return text.toWellFormed();
}
