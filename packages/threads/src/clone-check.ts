import { types } from 'node:util';
import { extendsBuiltIn, isPlainObject, tagOf, ValueWalker } from 'nestjs-async/internal/codec';
import { ThreadCloneError } from './thread-errors.js';
import { memoryToMove, type Bytes } from './transfer.js';

/** V8 clones by recursion, and a message that overflows the receiver's stack is lost unseen. */
const MAX_DEPTH = 1_000;

const ROOT = { text: '' };

/**
 * Looks through the values of one message before it is sent. Structured clone would not say where
 * the trouble is, it silently empties some objects, and it turns a Buffer into a Uint8Array.
 */
export class CloneCheck extends ValueWalker {
  /** Send this list along, for `restoreBuffers`. */
  buffers: Uint8Array[] | undefined;
  #bytes: Bytes[] | undefined;
  #subject!: () => string;

  constructor() {
    super(MAX_DEPTH);
  }

  /** @throws ThreadCloneError */
  add(value: unknown, subject: () => string): this {
    this.#subject = subject;
    this.visit(ROOT, value);
    return this;
  }

  /** The memory of the buffers that were marked with `transfer()`. */
  takeTransfers(): ArrayBuffer[] | undefined {
    const memory = this.#bytes?.flatMap((bytes) => memoryToMove(bytes) ?? []);
    return memory?.length ? [...new Set(memory)] : undefined;
  }

  protected errorFor(path: string, problem: string): Error {
    return new ThreadCloneError(this.#subject(), `${path.replace(/^\./, '') || 'it'} ${problem}`);
  }

  protected visitObject(value: object): void {
    if (types.isProxy(value)) this.refuse('is a Proxy. Pass plain data.');
    if (Array.isArray(value)) return void this.visitItems(value);
    const tag = tagOf(value);
    if (tag === 'Object') return this.visitFields(value);
    if (types.isDate(value)) return;
    if (types.isMap(value) || types.isSet(value)) return this.visitEntries(value);
    if (ArrayBuffer.isView(value) || types.isAnyArrayBuffer(value)) return this.#addBytes(value);
    // An ordinary class may have a tag of its own, as the headers of axios do.
    if (Object.keys(value).length > 0 && !extendsBuiltIn(value)) return this.visitFields(value);
    if (!survivesCloning(value)) this.refuse(`is of the type ${tag}. Pass plain data.`);
  }

  #addBytes(bytes: Bytes): void {
    if (bytes.byteLength === 0 && !survivesCloning(bytes)) {
      this.refuse('is a buffer that has already been transferred.');
    }
    if (Buffer.isBuffer(bytes)) (this.buffers ??= []).push(bytes);
    (this.#bytes ??= []).push(bytes);
  }
}

/** Some objects, such as a URL on Node 20, arrive as `{}` without any error. */
function survivesCloning(value: object): boolean {
  try {
    return tagOf(structuredClone(value)) === tagOf(value);
  } catch {
    return false;
  }
}

/** One message keeps the identity of its objects, so these are the very views in its values. */
export function restoreBuffers(buffers: readonly Uint8Array[] | undefined): void {
  buffers?.forEach((view) => Reflect.setPrototypeOf(view, Buffer.prototype as object));
}

function canBeCloned(value: unknown): boolean {
  try {
    new CloneCheck().add(value, () => 'a value');
    return true;
  } catch {
    return false;
  }
}

/**
 * For a value that the caller did not choose to send: context, or an error's field. Plain objects
 * and Maps lose the entries that cannot be cloned. Anything else that cannot is left out whole.
 */
export function cloneablePartOf(
  value: unknown,
  path = '',
  onLoss?: (path: string) => void,
  levels = 4,
): unknown {
  if (canBeCloned(value)) return value;
  // Clients that are built on fetch put these in their errors. A Map has the same get() and has().
  if (tagOf(value) === 'Headers') return new Map(value as Headers);
  const isMap = types.isMap(value);
  if (levels === 0 || !(isMap || isPlainObject(value))) return void onLoss?.(path);

  const kept: [unknown, unknown][] = [];
  for (const [key, item] of isMap ? value : Object.entries(value)) {
    const place = `${path}.${typeof key === 'string' ? key : tagOf(key)}`;
    const part = canBeCloned(key)
      ? cloneablePartOf(item, place, onLoss, levels - 1)
      : onLoss?.(place);
    if (part !== undefined) kept.push([key, part]);
  }
  if (kept.length === 0) return undefined;
  return isMap ? new Map(kept) : Object.fromEntries(kept);
}
