import { types } from 'node:util';
import { ThreadCloneError } from './thread-errors.js';
import { memoryToMove, type Bytes } from './transfer.js';

/** V8 clones by recursion, and a message that overflows the receiver's stack is lost unseen. */
const DEEPEST = 1_000;
const SHOWN_STEPS = 8;

interface Obstacle {
  readonly problem: string;
  /** The way to it, from the inside out. */
  readonly steps: string[];
}

const kindOf = (value: unknown): string => Object.prototype.toString.call(value).slice(8, -1);

const obstacle = (problem: string): Obstacle => ({ problem, steps: [] });

/**
 * Looks through the values of one message before it is sent. Structured clone would not say where
 * the trouble is, it empties some objects without a word, and buffers must be listed.
 */
export class Cargo {
  /** Structured clone makes these plain Uint8Arrays. Send the list along, for `restoreBuffers`. */
  buffers: Uint8Array[] | undefined;
  #bytes: Bytes[] | undefined;
  #seen: Set<object> | undefined;

  /** @throws ThreadCloneError */
  add(value: unknown, subject: () => string): void {
    const found = this.#search(value, 0);
    if (!found) return;
    const steps = found.steps.reverse();
    const place = steps.slice(0, SHOWN_STEPS).join('') + (steps.length > SHOWN_STEPS ? '…' : '');
    throw new ThreadCloneError(subject(), `${place.replace(/^\./, '') || 'it'} ${found.problem}`);
  }

  /** The memory of the buffers that were marked with `transfer()`. */
  takeTransfers(): ArrayBuffer[] | undefined {
    const memory = this.#bytes?.flatMap((bytes) => memoryToMove(bytes) ?? []);
    return memory?.length ? [...new Set(memory)] : undefined;
  }

  static canCross(value: unknown): boolean {
    return !new Cargo().#search(value, 0);
  }

  #search(value: unknown, depth: number): Obstacle | undefined {
    if (typeof value === 'function' || typeof value === 'symbol') {
      return obstacle(`is a ${typeof value}`);
    }
    if (typeof value !== 'object' || value === null || this.#seen?.has(value)) return undefined;
    if (depth >= DEEPEST) return obstacle(`is nested more than ${DEEPEST} levels deep`);
    if (types.isProxy(value)) return obstacle('is a Proxy');
    (this.#seen ??= new Set()).add(value);

    if (Array.isArray(value)) return this.#searchItems(value, depth);
    switch (kindOf(value)) {
      case 'Object':
        return this.#searchFields(value, depth);
      case 'Map':
      case 'Set':
        return this.#searchItems([...(value as Iterable<unknown>)], depth);
      case 'Date':
        return undefined;
      default:
        return this.#checkBuiltIn(value);
    }
  }

  #searchItems(items: unknown[], depth: number): Obstacle | undefined {
    for (let index = 0; index < items.length; index++) {
      const found = this.#search(items[index], depth + 1);
      found?.steps.push(`[${index}]`);
      if (found) return found;
    }
    return undefined;
  }

  #searchFields(fields: object, depth: number): Obstacle | undefined {
    for (const key of Object.keys(fields)) {
      const found = this.#search((fields as Record<string, unknown>)[key], depth + 1);
      found?.steps.push(`.${key}`);
      if (found) return found;
    }
    return undefined;
  }

  #checkBuiltIn(value: object): Obstacle | undefined {
    if (ArrayBuffer.isView(value) || types.isAnyArrayBuffer(value)) {
      if (Buffer.isBuffer(value)) (this.buffers ??= []).push(value);
      (this.#bytes ??= []).push(value);
      const isMoved = value.byteLength === 0 && !survivesCloning(value);
      return isMoved ? obstacle('is a buffer that has already been transferred') : undefined;
    }
    return survivesCloning(value) ? undefined : obstacle(`is of the type ${kindOf(value)}`);
  }
}

/** Some objects, such as a URL on Node 20, arrive as `{}` without any error. */
function survivesCloning(value: object): boolean {
  try {
    return kindOf(structuredClone(value)) === kindOf(value);
  } catch {
    return false;
  }
}

/** One message keeps the identity of its objects, so these are the very views in its values. */
export function restoreBuffers(buffers: readonly Uint8Array[] | undefined): void {
  buffers?.forEach((view) => Reflect.setPrototypeOf(view, Buffer.prototype as object));
}

/**
 * What can cross of a value that the caller did not choose to send: context, or an error's field.
 * Plain objects and Maps lose the entries that cannot. Anything else is left out whole.
 */
export function salvage(
  value: unknown,
  path = '',
  onLoss?: (path: string) => void,
  levels = 4,
): unknown {
  if (Cargo.canCross(value)) return value;
  const isMap = types.isMap(value);
  if (levels === 0 || !(isMap || isPlainObject(value))) return void onLoss?.(path);

  const kept: [unknown, unknown][] = [];
  for (const [key, item] of isMap ? value : Object.entries(value)) {
    const place = `${path}.${typeof key === 'string' ? key : kindOf(key)}`;
    const part = Cargo.canCross(key) ? salvage(item, place, onLoss, levels - 1) : onLoss?.(place);
    if (part !== undefined) kept.push([key, part]);
  }
  if (kept.length === 0) return undefined;
  return isMap ? new Map(kept) : Object.fromEntries(kept);
}

function isPlainObject(value: unknown): value is object {
  if (kindOf(value) !== 'Object') return false;
  // Not compared with Object.prototype, which under Jest is that of another realm.
  const prototype = Reflect.getPrototypeOf(value as object);
  return prototype === null || Reflect.getPrototypeOf(prototype) === null;
}
