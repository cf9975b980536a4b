import { receiptOf } from 'nestjs-async/internal';

/**
 * Waits for a `@Durable` call as `await` would, and gives the id of its job.
 *
 * @example const { id } = await enqueued(this.exports.run(tenant));
 */
export async function enqueued(call: Promise<void>): Promise<{ id: string }> {
  const receipt = receiptOf(call);
  if (receipt) return { id: (await receipt) as string };
  if (call === undefined)
    throw new TypeError('enqueued() needs the call itself. Remove the inner await.');
  await call;
  throw new TypeError(
    'enqueued() needs the very promise that a @Durable method returns through an injected ' +
      'reference. A call on `this` stores no job: write proxyOf(this).method() instead.',
  );
}
