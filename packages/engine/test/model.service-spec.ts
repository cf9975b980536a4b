import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { createDatabase, REDIS_URL } from '@nestjs-async/test-support';
import { METHOD, Store } from '@nestjs-async/test-support/engine-contract/store';
import { Redis } from 'ioredis';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { postgresEngine } from 'nestjs-async/internal/postgres';
import { LIMITS, stepsOf, viewOf, type Side } from './model-steps.js';

// Both engines take the same random steps, and must answer alike and show the same after each.
// MODEL_SEEDS=200 tries more of them.
const SEEDS = Array.from({ length: Number(process.env.MODEL_SEEDS ?? 8) }, (_, at) => at + 1);
const STEPS = 80;

const prefix = `nestjs-async-test:${randomUUID()}`;
let database;
beforeAll(async () => void (database = await createDatabase()));
afterAll(async () => {
  const redis = new Redis(REDIS_URL);
  for await (const keys of redis.scanStream({ match: `*${prefix}*`, count: 5_000 })) {
    if (keys.length > 0) await redis.del(keys);
  }
  redis.disconnect();
  await database.drop();
});

const stores = [
  () => postgresEngine(database.url, 'nestjs_async'),
  () => bullmqEngine({ connection: REDIS_URL, prefix }),
].map(
  (factory) => new Store({ open: (context) => factory().open(context), hasKeyedLimits: false }),
);
afterEach(() => Promise.all(stores.map((store) => store.end())));

async function sideOf(store: Store): Promise<Side> {
  await store.begin();
  const workers = [store.main, await store.join()];
  await store.main.declare({
    methods: Object.entries(LIMITS).map(([queue, limits]) => ({
      ...METHOD,
      name: 'Mail.limited',
      queue,
      ...limits,
    })),
  });
  return { workers, ids: [], workflows: [], claims: [] };
}

function differencesOf(postgres, redis, path = ''): string[] {
  if (isDeepStrictEqual(postgres, redis)) return [];
  if (![postgres, redis].every((each) => each && typeof each === 'object')) {
    return [
      `${path} is ${JSON.stringify(postgres)} on PostgreSQL, and ${JSON.stringify(redis)} on Redis`,
    ];
  }
  const keys = Object.keys({ ...postgres, ...redis });
  return keys.flatMap((key) => differencesOf(postgres[key], redis[key], `${path}/${key}`));
}

describe('the engines on PostgreSQL and on Redis', () => {
  it.each(SEEDS)('agree after each random step, with seed %i', async (seed) => {
    const sides = await Promise.all(stores.map(sideOf));
    const taken: string[] = [];
    const states = new Set<string | undefined>();
    for (const { label, take } of stepsOf(seed, STEPS)) {
      const [postgres, redis] = await Promise.all(
        sides.map(async (side) => ({ answer: await take(side), ...(await viewOf(side)) })),
      );
      taken.push(`${label} → ${JSON.stringify(postgres.answer)}`);
      for (const job of Object.values(postgres.jobs)) states.add(job?.state);
      const differences = differencesOf(postgres, redis);
      if (differences.length > 0) throw new Error([...taken, '', ...differences].join('\n'));
    }
    expect([...states]).toEqual(expect.arrayContaining(['waiting', 'delayed', 'running']));
  });
});
