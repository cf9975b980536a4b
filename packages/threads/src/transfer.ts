import { types } from 'node:util';
import { processWide } from 'nestjs-async/internal';

export type Bytes = ArrayBufferLike | ArrayBufferView;

const marked = processWide('transfer-marks', () => new WeakSet<Bytes>());

/**
 * Marks a buffer in an argument or a result to be moved to the other thread instead of copied,
 * and returns it. Once it has been moved, it is empty on this side.
 */
export function transfer<Given extends ArrayBufferLike | ArrayBufferView>(bytes: Given): Given {
  if (!types.isAnyArrayBuffer(bytes) && !ArrayBuffer.isView(bytes)) {
    throw new TypeError('transfer() takes an ArrayBuffer, a Buffer, a typed array or a DataView.');
  }
  marked.add(bytes);
  return bytes;
}

/** Uses up the mark. A view of a part of its memory is copied: the rest is someone else's. */
export function memoryToMove(bytes: Bytes): ArrayBuffer | undefined {
  if (!marked.delete(bytes)) return undefined;
  const memory = ArrayBuffer.isView(bytes) ? bytes.buffer : bytes;
  const isWhole = bytes.byteLength > 0 && bytes.byteLength === memory.byteLength;
  return isWhole && types.isArrayBuffer(memory) ? memory : undefined;
}
