import { REDIS_URL } from '@nestjs-async/test-support';
import { describeEngineContract } from '@nestjs-async/test-support/engine-contract';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { usePrefix } from './redis.js';

const { prefix, empty } = usePrefix();

describeEngineContract({
  open: (context) => bullmqEngine({ connection: { url: REDIS_URL }, prefix }).open(context),
  reset: empty,
  hasKeyedLimits: false,
});
