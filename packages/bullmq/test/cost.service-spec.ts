import { describe, expect, it } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import { HOUR, idsOf, METHOD, settlement } from '@nestjs-async/test-support/engine-contract/store';
import { JOB_STATES, type NewJob } from 'nestjs-async/internal/engine';
import { openProcess, startRedis } from './redis.js';

// A cost is a count of the commands that Redis has run, those of scripts included.

const times = <Item>(count: number, item: (index: number) => Item) =>
  Array.from({ length: count }, (_, index) => item(index));

const ALL = { states: JOB_STATES };
const PAGE = { limit: 5 };

/** The same few jobs, among other queues, methods, jobs and schedules whose number grows with `size`. */
async function costsAt(size: number) {
  const server = await startRedis({ appendonly: 'no' });
  const limits = { rateLimit: { name: 'slow', max: 1, per: HOUR, hasKey: false } };
  const worker = await openProcess({ connection: server.url, limits });
  const { reader, controls, schedules, worker: store } = worker.engine;
  const queues = times(4 * size, (index) => `queue-${index}`);
  worker.watcher.served.push(...queues);
  await worker.declare({
    queues: queues.map((name) => ({ name, keepFinished: HOUR, keepDead: HOUR })),
  });

  for (const queue of queues) {
    const job = (index: number) => ({ queue, name: `${queue}.m${index % 3}`, tags: ['other'] });
    await worker.add(...times(12, job), { ...job(0), delay: HOUR });
    const ends = (await worker.claim(12, queue)).map((claim, index) =>
      settlement(claim, { type: index % 2 ? 'dead' : 'completed' }),
    );
    await store.settle(ends);
    await schedules.change({
      ...{ type: 'put', key: queue, revision: '1', cadence: { every: HOUR } },
      ...{ tick: Date.now() + HOUR, job: { ...job(0), call: { payload: '' } } },
    });
  }
  const ahead = (job: Partial<NewJob>) => worker.add(...times(100 * size, () => job));
  await ahead({ name: 'Mail.limited', keys: { rate: 'slow:' } });
  await ahead({ name: 'Unknown.send' });
  await worker.complete(await worker.start());
  const mine = { name: METHOD.name, tags: ['mine'] };
  const dead = await worker.addDead(mine);
  const [delayed] = await worker.add({ ...mine, delay: HOUR });
  const ids = await worker.add(...times(9, () => mine));
  await store.unwatch();

  const commands = async () =>
    Number(
      /total_commands_processed:(\d+)/.exec(String(await server.command('INFO', 'stats')))![1],
    );
  const isMirrored = async () => {
    return (
      (await server.command('EXISTS', 'nestjs-async::changed', 'nestjs-async::mirroring')) === 0
    );
  };
  const calls = {
    idlePoll: () => store.catchUp(),
    heartbeat: () => worker.heartbeat(),
    get: () => reader.get(ids),
    list: () => reader.list(ALL, PAGE),
    listByQueue: () => reader.list({ ...ALL, queue: 'queue-0' }, PAGE),
    listByName: () => reader.list({ ...ALL, name: METHOD.name }, PAGE),
    listByTag: () => reader.list({ ...ALL, tag: 'mine' }, PAGE),
    count: () => reader.count(ALL),
    countByName: () => reader.count({ ...ALL, name: 'Unknown.send' }),
    countByTag: () => reader.count({ ...ALL, tag: 'mine' }),
    deadLetters: () => reader.deadLetters(undefined, PAGE),
    deadLetterGroups: () => reader.deadLetterGroups(),
    queueNames: () => reader.queueNames(),
    outcomes: () => reader.outcomes(60),
    workers: () => reader.workers(),
    schedulesByTag: () => schedules.list(PAGE, 'mine'),
    dueSchedules: () => schedules.peekDue(100),
    claim: async () => expect(idsOf(await worker.claim(2, 'mail', 2))).toEqual(ids.slice(0, 2)),
    add: () => worker.add(mine),
    cancel: () => controls.cancel([ids[5]]),
    promote: () => controls.promote([delayed]),
    retry: () => controls.retry([dead]),
    delete: () => controls.delete([ids[6]]),
    pause: () => controls.controlQueue('mail', { isPaused: true }),
    queues: () => reader.queues(),
  };
  const costs: Record<string, number> = {};
  for (const [name, call] of Object.entries(calls)) {
    await until(isMirrored, 30_000);
    const before = await commands();
    await call();
    costs[name] = (await commands()) - before;
  }
  return costs;
}

describe('with ten times the queues, methods and jobs', () => {
  it('no call costs more, but for the one that describes each queue', async () => {
    const [small, large] = [await costsAt(1), await costsAt(10)];
    const { queues, ...others } = large;
    // The check of a subscription, or one more look for changes, may fall into a measurement.
    const grown = Object.keys(others).filter((name) => large[name] > small[name] + 20);
    expect(grown.map((name) => `${name}: ${small[name]} to ${large[name]}`)).toEqual([]);
    expect(queues).toBeLessThan(10 * small.queues);
  }, 120_000);
});
