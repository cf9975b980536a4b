import { expect, it, jest } from '@jest/globals';
import { REDIS_URL, until } from '@nestjs-async/test-support';
import { describeEngineContract } from '@nestjs-async/test-support/engine-contract';

jest.unstable_mockModule('bullmq', () => import('bullmq-5'));
const { bullmqEngine } = await import('nestjs-async/bullmq');
const { openProcess, usePrefix } = await import('./redis.js');
const { prefix, empty, redis } = usePrefix();

describeEngineContract({
  open: (context) => bullmqEngine({ connection: REDIS_URL, prefix }).open(context),
  reset: empty,
  hasKeyedLimits: false,
});

it('shows its jobs in the BullMQ 5 that the engine has loaded', async () => {
  await empty();
  const worker = await openProcess({ prefix });
  const [, completed] = await worker.add({ name: 'Unknown.send' }, {});
  await until(async () => (await redis.zcard(`${prefix}:mail:prioritized`)) === 2);
  await worker.complete(await worker.start());
  await worker.addDead();

  await until(async () => (await redis.zcard(`${prefix}:mail:failed`)) === 1);
  expect(await redis.zrange(`${prefix}:mail:completed`, '0', '-1')).toEqual([completed]);
  expect(await redis.hget(`${prefix}:mail:meta`, 'version')).toMatch(/^bullmq:5\./);
});
