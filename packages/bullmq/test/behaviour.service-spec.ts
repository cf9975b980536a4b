import { beforeEach } from '@jest/globals';
import { REDIS_URL } from '@nestjs-async/test-support';
import { describeDurableBehaviour } from '@nestjs-async/test-support/durable-behaviour';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { usePrefix } from './redis.js';

const { prefix, empty } = usePrefix();
beforeEach(empty);

describeDurableBehaviour(() => ({ engine: bullmqEngine({ connection: REDIS_URL, prefix }) }));
