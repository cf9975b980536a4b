import { expect, it, jest } from '@jest/globals';
import { REDIS_URL } from '@nestjs-async/test-support';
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

it('is BullMQ 5 that the engine has loaded', async () => {
  await empty();
  await (await openProcess({ prefix })).add({});
  expect(await redis.hget(`${prefix}:mail:meta`, 'version')).toMatch(/^bullmq:5\./);
});
