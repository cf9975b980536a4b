import { randomUUID } from 'node:crypto';
import { afterAll } from '@jest/globals';
import { REDIS_URL } from '@nestjs-async/test-support';
import { Redis } from 'ioredis';

/** A prefix of the enclosing suite's own on the shared Redis, emptied at the end. */
export function usePrefix() {
  const prefix = `nestjs-async-test-${randomUUID()}`;
  const redis = new Redis(REDIS_URL, { lazyConnect: true });
  const keys = async () => {
    const batches = await redis.scanStream({ match: `${prefix}*`, count: 5000 }).toArray();
    return (batches as string[][]).flat();
  };
  const empty = async () => {
    const found = await keys();
    if (found.length > 0) await redis.unlink(found);
  };
  afterAll(() => empty().finally(() => redis.disconnect()));
  return { prefix, redis, keys, empty };
}
