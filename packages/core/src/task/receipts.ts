import { processWide } from '../process-wide.js';

const receipts = processWide('receipts', () => new WeakMap<object, Promise<unknown>>());

export function keepReceipt(call: Promise<unknown>, receipt: Promise<unknown>): void {
  receipts.set(call, receipt);
}

/**
 * What the interceptor that stored a call has answered, such as the id of the job. `undefined` for
 * any other promise. If storing fails, the error goes here and is not reported for the call too.
 */
export function receiptOf(call: unknown): Promise<unknown> | undefined {
  const receipt = receipts.get(call as object);
  return receipt && (call as Promise<unknown>).then(() => receipt);
}
