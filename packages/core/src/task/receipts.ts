import { processWide } from '../process-wide.js';

interface StoredCall {
  readonly receipt: Promise<unknown>;
  readonly args: readonly unknown[];
}

const calls = processWide('stored-calls', () => new WeakMap<object, StoredCall>());

export function keepReceipt(
  call: Promise<unknown>,
  receipt: Promise<unknown>,
  args: readonly unknown[],
): void {
  calls.set(call, { receipt, args });
}

/**
 * What the interceptor that stored a call has answered, such as the id of the job. `undefined` for
 * any other promise. If storing fails, the error goes here and is not reported for the call too.
 */
export function receiptOf(call: unknown): Promise<unknown> | undefined {
  const receipt = calls.get(call as object)?.receipt;
  return receipt && (call as Promise<unknown>).then(() => receipt);
}

/** The very list that the interceptor has got, which identifies the call before it is stored. */
export function argumentsBehind(call: unknown): readonly unknown[] | undefined {
  return calls.get(call as object)?.args;
}
