import { describe, expect, it } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import { idsOf, payload, type Process } from '@nestjs-async/test-support/engine-contract/store';
import { RedisUnavailableError } from 'nestjs-async/bullmq';
import { openProcess, startRedis } from './redis.js';

const jobs = (count: number) =>
  Array.from({ length: count }, () => ({ call: payload('x'.repeat(2000)) }));

/** It has room for about a thousand of these jobs. */
async function openSmallRedis(settings: Record<string, string> = {}) {
  const server = await startRedis({ maxmemory: '7mb', appendonly: 'no', ...settings });
  return { server, worker: await openProcess({ connection: server.url }) };
}

async function usedMemoryOf(server) {
  return Number(/used_memory:(\d+)/.exec(String(await server.command('INFO', 'memory')))![1]);
}

async function runAll(worker: Process) {
  const ran: string[] = [];
  for (let claims; (claims = await worker.claim(50, 'mail', 50)).length > 0;) {
    await Promise.all(claims.map((claim) => worker.complete(claim)));
    ran.push(...idsOf(claims));
  }
  return ran;
}

describe('a Redis that a backlog has filled', () => {
  it('refuses new jobs until workers have drained it, and loses none', async () => {
    const { worker } = await openSmallRedis();
    const stored: string[] = [];
    const fill = async () => {
      while (stored.length < 10_000) stored.push(...(await worker.add(...jobs(20))));
    };
    const refusal = await fill().catch((error: unknown) => error);
    expect(refusal).toBeInstanceOf(RedisUnavailableError);
    expect(String(refusal)).toContain('Redis is full');

    expect(await runAll(worker)).toEqual(stored);
    expect(await worker.add(...jobs(20))).toHaveLength(20);
    expect(worker.troubles).toEqual([]);
  });

  it('takes the jobs that running jobs need, up to a reserve', async () => {
    const { server, worker } = await openSmallRedis();
    const fill = async (usesReserve: boolean) => {
      let count = 0;
      const add = () => worker.add(...jobs(10).map((job) => ({ ...job, usesReserve })));
      while (count < 10_000 && (await add().catch(() => {}))) count += 10;
      return count;
    };
    await fill(false);
    expect(await fill(true)).toBeGreaterThan(500);
    expect((await usedMemoryOf(server)) / 2 ** 20).toBeLessThan(12);
  });

  it('lets processes boot and beat, operators act, and workflows go on', async () => {
    const { server, worker } = await openSmallRedis();
    const dead = await worker.addDead();
    const [flow, cancelled, deleted] = await worker.add({ isWorkflow: true }, {}, {});
    const claim = await worker.start();
    await server.command('CONFIG', 'SET', 'maxmemory', 1);

    const late = await openProcess({ connection: server.url });
    const { controls, reader, workflows } = late.engine;
    await expect(late.add({})).rejects.toThrow('Redis is full');
    expect(await worker.statusOf([claim])).toEqual(['held']);
    expect(await workflows.signal([flow], { key: 'Go', dedupe: '1' })).toBe(1);
    expect(await workflows.checkpoint([{ claim, entries: [{ key: 'a', data: '1' }] }])).toEqual([
      expect.any(Number),
    ]);
    await controls.controlQueue('mail', { isPaused: true });
    expect(await controls.cancel([cancelled])).toBe(1);
    expect(await controls.delete([deleted])).toBe(1);
    expect(await controls.retry([dead])).toBe(1);
    await controls.controlQueue('mail', { isPaused: false });
    await late.evict(worker);

    expect(idsOf(await reader.workers())).toEqual([late.id]);
    expect(await runAll(late)).toEqual([flow, dead]);
    expect([worker.troubles, late.troubles]).toEqual([[], []]);
  });
});

describe('history', () => {
  it.each([
    ['noeviction', {}],
    ['volatile-lru', { 'maxmemory-policy': 'volatile-lru' }],
  ])(
    'gives way to work, the oldest first, and dead letters stay (%s)',
    async (_, settings) => {
      const { worker } = await openSmallRedis(settings);
      const dead = await worker.addDead();
      const ran: string[] = [];
      while (ran.length < 3000) {
        await worker.add(...jobs(50));
        ran.push(...(await runAll(worker)));
      }

      const kept = (await worker.engine.reader.get(ran)).map((job) => job !== undefined);
      expect(kept.indexOf(true)).toBeGreaterThan(0);
      expect(kept.indexOf(true)).toBe(kept.lastIndexOf(false) + 1);
      expect(await worker.stateOf(dead)).toBe('dead');
      expect(worker.warnings).toEqual([expect.stringContaining('`keepFinished`')]);
      expect(worker.troubles).toEqual([]);
    },
    60_000,
  );

  it("leaves room for Redis's other users", async () => {
    const { server, worker } = await openSmallRedis();
    for (let round = 0; round < 8; round++)
      await worker.add(...jobs(50)).then(() => runAll(worker));
    await until(async () => (await server.command('ZCARD', 'nestjs-async:mail:completed')) === 400);

    // Redis frees its clients' buffers a little later, so the limit follows what it uses.
    await until(async () => {
      const limit = Math.round((await usedMemoryOf(server)) * 1.04);
      await server.command('CONFIG', 'SET', 'maxmemory', limit);
      return (await worker.engine.reader.count({ states: ['completed'] })) < 400;
    });
    expect(await server.command('SET', 'theirs', '1')).toBe('OK');
  });
});
