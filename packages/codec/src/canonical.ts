import { inspect, types } from 'node:util';
import { isPlainObject } from './objects.js';

// A batch's parameters and positions are stored as JSON with sorted keys, so equal values have
// equal text and that text can identify an instance. What JSON lacks is tagged: {"$bigint":"1"}.
// A key of the user's that begins with `$` gets a second one.
// Instances are found by this text: never change it.

const MAX_DEPTH = 32;
const MAX_LENGTH = 65_536;

/** A checkpoint between two items with one position. To read on after it would lose the second. */
export class SharedPosition {
  constructor(readonly position: unknown) {}
}

/** @param label names the value in an error */
export function encodeCanonical(value: unknown, label: string): string {
  let length = 0;
  const refuse = (reason: string): never => {
    throw new TypeError(`${label} cannot be stored: ${reason}.`);
  };
  const counted = (text: string): string =>
    (length += text.length) > MAX_LENGTH ? refuse(`the limit is ${MAX_LENGTH} characters`) : text;

  const write = (part: unknown, depth: number): string => {
    if (depth > MAX_DEPTH) refuse(`it is circular, or nested more than ${MAX_DEPTH} deep`);
    const scalar = scalarOf(part);
    if (scalar !== undefined) return counted(JSON.stringify(scalar));
    counted('[]');
    if (Array.isArray(part))
      return `[${Array.from(part, (each) => write(each, depth + 1)).join()}]`;
    if (!isPlainObject(part)) {
      refuse(
        `${inspect(part, { depth: -1 })} is not text, a finite number, a bigint, a boolean, null, ` +
          'a valid Date, a Buffer, or an array or plain object of these',
      );
    }
    const fields = Object.entries(part as object)
      .filter(([, field]) => field !== undefined)
      .sort(([left], [right]) => (left < right ? -1 : 1))
      .map(([key, field]) => {
        const name = counted(JSON.stringify(key.startsWith('$') ? `$${key}` : key));
        return `${name}:${write(field, depth + 1)}`;
      });
    return `{${fields.join()}}`;
  };
  if (value instanceof SharedPosition) return `{"$shared":${write(value.position, 0)}}`;
  return write(value, 0);
}

function scalarOf(value: unknown): unknown {
  if (value === null || ['string', 'boolean'].includes(typeof value)) return value;
  if (Number.isFinite(value)) return value;
  if (typeof value === 'bigint') return { $bigint: String(value) };
  if (types.isDate(value) && !Number.isNaN(+value)) return { $date: value.toISOString() };
  if (types.isUint8Array(value)) return { $bytes: Buffer.from(value).toString('base64') };
  return undefined;
}

/** Whether both would be stored alike. It is asked for each item, so it makes no text. */
export function isSameValue(left: unknown, right: unknown): boolean {
  if (left === right) return true;
  if (typeof left !== 'object' || typeof right !== 'object' || !left || !right) return false;
  if (Array.isArray(left)) {
    if (!Array.isArray(right) || left.length !== right.length) return false;
    return left.every((each, index) => isSameValue(each, right[index]));
  }
  if (types.isDate(left)) return types.isDate(right) && left.getTime() === right.getTime();
  if (types.isUint8Array(left)) return types.isUint8Array(right) && !Buffer.compare(left, right);
  if (!isPlainObject(left) || !isPlainObject(right)) return false;
  const agrees = (key: string): boolean =>
    isSameValue(Reflect.get(left, key), Reflect.get(right, key));
  return Object.keys(left).every(agrees) && Object.keys(right).every(agrees);
}

export function decodeCanonical(text: string): unknown {
  return revive(JSON.parse(text));
}

function revive(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map(revive);
  if ('$bigint' in value) return BigInt(value.$bigint as string);
  if ('$shared' in value) return new SharedPosition(revive(value.$shared));
  if ('$date' in value) return new Date(value.$date as string);
  if ('$bytes' in value) return Buffer.from(value.$bytes as string, 'base64');
  return Object.fromEntries(
    Object.entries(value).map(([key, field]) => [key.replace(/^\$/, ''), revive(field)]),
  );
}
