import { readFileSync } from 'node:fs';
import { beforeEach, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { boot, REDIS_URL, until } from '@nestjs-async/test-support';
import { HOUR, idsOf, payload } from '@nestjs-async/test-support/engine-contract/store';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { Durable, DurableJobs, DurableModule } from 'nestjs-async/durable';
import { JOB_STATES, type StoredJob } from 'nestjs-async/internal/engine';
import { currentWorkflow, Step, Workflow } from 'nestjs-async/workflows';
import { openProcess, openProxy, usePrefix } from './redis.js';

const { prefix, redis, empty, keys, bullQueue } = usePrefix();
beforeEach(empty);

// Our keys as a release wrote them. Never edit a fixture. BullMQ's keys are left out: their format
// is BullMQ's, and the engine adds missing jobs to it anew.
const fixture = (name: string) =>
  JSON.parse(readFileSync(new URL(`fixtures/${name}.json`, import.meta.url), 'utf8'));

async function restore(commands: Record<string, string[]>) {
  for (const [key, [command, ...args]] of Object.entries(commands)) {
    await redis.call(command, `${prefix}::${key}`, ...args);
  }
}

@Injectable()
class Mail {
  readonly sent = new Map<string, string>();

  @Durable()
  async send(to: string, at: Date) {
    this.sent.set(to, at.toISOString());
  }
}

@Injectable()
class Accounts {
  opened = 0;

  @Step()
  async open() {
    this.opened++;
    return new Date('2026-01-02T03:04:05Z');
  }
}

@Injectable()
class Onboarding {
  constructor(
    private readonly accounts: Accounts,
    private readonly mail: Mail,
  ) {}

  @Workflow('flows')
  async run() {
    const at = await this.accounts.open();
    const { completed } = await currentWorkflow().join(() => this.mail.send('child', at));
    await this.mail.send(`after ${completed} child`, at);
  }
}

async function bootMail() {
  const engine = bullmqEngine({ connection: REDIS_URL, prefix });
  const providers = [Mail, Accounts, Onboarding];
  const { app } = await boot({ imports: [DurableModule.forRoot({ engine })], providers });
  return app;
}

const STORED = ['dead', 'delayed', 'running', 'scheduled', 'waiting'];

it.each([
  ['version-2', STORED],
  ['version-3', [...STORED, 'after 1 child', 'child'].sort()],
])('finishes the jobs and the schedule of %s, whose queue is paused', async (name, expected) => {
  await restore(fixture(name));
  const app = await bootMail();
  const [jobs, { sent }] = [app.get(DurableJobs), app.get(Mail)];

  expect((await jobs.queueStats())[0]).toMatchObject({ isPaused: true, deadLetters: 1 });
  expect(await jobs.retryAll({ error: 'RangeError', tag: 'dead' })).toBe(1);
  await jobs.resume('default');
  await until(() => sent.size === expected.length);

  expect([...sent.keys()].sort()).toEqual(expected);
  expect([...new Set(sent.values())]).toEqual(['2026-01-02T03:04:05.000Z']);
  expect(app.get(Accounts).opened).toBe(0);
});

describe('the migration from format 2', () => {
  // `jobs` is what 0.2.0 itself read from these keys.
  const stored = fixture('version-2-every-state') as {
    jobs: StoredJob[];
    keys: Record<string, string[]>;
  };
  const limits = {
    concurrencyLimit: { name: 'one', max: 1, hasKey: false },
    rateLimit: { name: 'slow', max: 1, per: 50 * 365 * 24 * HOUR, hasKey: false },
  };
  beforeEach(() => restore(stored.keys));

  async function expectWhole() {
    const worker = await openProcess({ prefix, limits, watches: false });
    const { reader } = worker.engine;
    expect(await reader.get(idsOf(stored.jobs), { withCall: true })).toMatchObject(stored.jobs);
    for (const filter of [{}, { name: 'Mail.send' }]) {
      const listed = await reader.listIds(
        { ...filter, states: JOB_STATES },
        { limit: 99, order: 'oldest' },
      );
      expect(listed.items).toEqual(idsOf(stored.jobs));
    }
    return worker;
  }

  it('keeps every job, its history, and what operators have set', async () => {
    const worker = await expectWhole();
    const { reader, schedules } = worker.engine;
    const tagged = await reader.listIds({ states: JOB_STATES, tag: 'a' }, { limit: 9 });
    expect(tagged.items).toEqual(['waiting', 'dead', 'done']);
    expect(idsOf((await reader.deadLetters(undefined, { limit: 9 })).items)).toEqual(['dead']);
    expect(await worker.get('duplicate')).toMatchObject({ id: 'waiting' });
    expect(await worker.statsOf('other')).toMatchObject({
      waiting: 1,
      controls: { isPaused: true, concurrency: 3 },
    });
    expect(await schedules.get('nightly')).toMatchObject({ revision: 'r2', isPaused: true });
    expect((await schedules.list({ limit: 9 }, 'a')).items).toMatchObject([
      { key: 'hourly', job: { setup: 'format 2', keys: { dedupe: 'tick' } } },
    ]);
    for (const schedule of (await schedules.list({ limit: 9 })).items) {
      const again = await schedules.change({ ...schedule, type: 'put', revision: 'new', tick: 1 });
      expect(again).toEqual(schedule);
    }
  });

  it('keeps the order, the keys and the use of limits', async () => {
    const worker = await openProcess({ prefix, limits });
    expect(await worker.add({ keys: { dedupe: 'held' } })).toEqual(['waiting']);
    const later = { keys: { debounce: { key: 'later' } }, call: payload('new'), delay: HOUR };
    expect(await worker.add(later)).toEqual(['debounced']);
    const [follower] = await worker.add({ keys: { dedupe: 'stopping' } });
    expect(idsOf(await worker.claim())).toEqual(['urgent', 'waiting', 'plain']);

    await worker.evict((await worker.heartbeat()).others[0]);
    const claims = await worker.claim();
    expect(claims).toMatchObject([
      { id: 'running', crashes: 1 },
      { id: 'prefetched', crashes: 0 },
      { id: follower },
    ]);
    await worker.complete(claims[0]);
    expect(idsOf(await worker.claim())).toEqual(['behind-debounce', 'behind-concurrency']);
    await until(async () => (await bullQueue().getJobState('retrying')) === 'delayed');
  });

  it("gives the jobs that had keys or a priority the setup 'format 2'", async () => {
    const { engine } = await openProcess({ prefix, watches: false });
    const withSetup = async (setup: string) =>
      idsOf(
        await engine.worker.jobsOf({ queue: 'mail', name: 'Mail.send', classes: [], setup }, 99),
      );
    expect(await withSetup('')).toEqual(['retrying']);
    expect(await withSetup('format 2')).toEqual([
      ...['behind-debounce', 'behind-concurrency', 'behind-rate'],
      ...['waiting', 'urgent', 'debounced'],
    ]);
  });

  it('makes every script of 0.2.0 fail at its first command, and leaves none of its own sets', async () => {
    await openProcess({ prefix, watches: false });
    await expect(redis.hmget(`${prefix}::meta`, 'offset')).rejects.toThrow('WRONGTYPE');
    const former = /::(lanes?:|parked:|ready:|hour:|(busy|delayed|leases|unsynced|migration)$)/;
    expect((await keys()).filter((key) => former.test(key))).toEqual([]);
  });

  it('goes on where a killed process has left it, however many jobs there are', async () => {
    // Copies of a delayed job that have become due, which makes them change their index on the way.
    const [, ...fields] = stored.keys['job:retrying'];
    const record = JSON.parse(fields[fields.indexOf('record') + 1]);
    const copies = Array.from({ length: 1200 }, (_, index) => `copy-${index}`);
    const pipeline = redis.pipeline();
    for (const [index, id] of copies.entries()) {
      const created = String(1_700_000_000_000_000 + index);
      const copy = { ...record, id, created, queue: 'other', runAt: index % 2 ? 1 : record.runAt };
      pipeline.hset(
        `${prefix}::job:${id}`,
        'record',
        JSON.stringify(copy),
        'call',
        '{"payload":"[]"}',
      );
      pipeline.zadd(`${prefix}::index:delayed:other`, created, id);
    }
    await pipeline.exec();

    // Each of these boots has one step carried out, and never hears of it.
    const proxy = await openProxy();
    let kills = 0;
    for (; (await redis.hget(`${prefix}::state`, 'format')) === null; kills++) {
      const left = await redis.lrange(`${prefix}::migration`, 0, -1);
      const reached = proxy.silenceAt(/\r\nmigrate\r\n/, 'answer');
      const booting = openProcess({ connection: proxy.url, prefix }).catch(() => {});
      await reached;
      await until(async () => {
        const now = await redis.lrange(`${prefix}::migration`, 0, -1);
        return (
          now.join() !== left.join() || (await redis.hexists(`${prefix}::state`, 'format')) === 1
        );
      });
      proxy.cut();
      await booting;
      proxy.mend();
    }
    expect(kills).toBeGreaterThan(20);

    const worker = await openProcess({ prefix, watches: false });
    const { controls, reader } = worker.engine;
    expect(await worker.statsOf('other')).toMatchObject({ waiting: 601, delayed: 600 });
    expect(
      await reader.count({ states: ['waiting', 'delayed'], queue: 'other', name: 'Mail.send' }),
    ).toBe(1201);
    expect(await controls.delete(copies)).toBe(1200);
    await expectWhole();
  }, 60_000);
});
