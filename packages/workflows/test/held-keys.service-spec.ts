import { describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Durable, enqueued, resultOf, withJobOptions } from 'nestjs-async/durable';
import { currentWorkflow, Workflow } from 'nestjs-async/workflows';
import { latch } from '@nestjs-async/test-support';
import { usePostgres } from '@nestjs-async/test-support/databases';
import { onBothEngines } from './engines.js';
import { bootWorkflows } from './support.js';

const url = usePostgres();
const orderKey = { name: 'account', key: (key: string) => key };

@Injectable()
class Ordered {
  body: (flow) => Promise<unknown>;

  @Workflow({ orderKey })
  run(_key: string) {
    return this.body(currentWorkflow());
  }

  @Durable({ orderKey })
  async child(_key: string) {}
}

@Injectable()
class Debounced {
  body: (flow) => Promise<unknown>;

  @Workflow({ debounce: { key: (key: string) => key, wait: '1s' } })
  async run(_key: string, isChild = false) {
    if (!isChild) await this.body(currentWorkflow());
  }
}

const WAITS = [
  ['resultOf', (_, call) => resultOf(call())],
  ['join', (flow, call) => flow.join(call)],
];

async function openWith(open, type) {
  const opened = await open({}, { providers: [type] });
  const keyed = opened.app.get(type);
  const finish = async (key) => {
    const { id } = await enqueued(keyed.run(key));
    await opened.run('1m');
    return opened.jobs.get(id);
  };
  return { ...opened, keyed, finish };
}

onBothEngines((open) => {
  it.each(WAITS)('stops a workflow whose %s needs its own debounce key', async (_, wait) => {
    const { keyed, finish } = await openWith(open, Debounced);
    keyed.body = (flow) => wait(flow, () => keyed.run('a', true));
    expect((await finish('a')).error.message).toContain('same debounce key');
    expect((await finish('b')).state).toBe('completed');
  });

  it.each(WAITS)("stops a workflow whose %s needs its parent's debounce key", async (_, wait) => {
    const { keyed, flows, finish, jobs } = await openWith(open, Debounced);
    keyed.body = () => resultOf(flows.run());
    flows.body = (flow) => wait(flow, () => keyed.run('a', true));
    const { state, error } = await finish('a');
    expect([state, await jobs.count({ name: 'Debounced.run' })]).toEqual(['dead', 1]);
    expect(error.message).toContain('same debounce key');
    expect((await finish('b')).state).toBe('completed');
  });

  describe.each(WAITS)('a %s for a workflow that exists', (_, wait) => {
    /** Each page reserves, and then waits for the pages that it links to. */
    async function openCrawler(links, by = 'dedupe key', beforeLinks = () => {}) {
      const opened = await open();
      const { flows, steps, jobs } = opened;
      const visit = (page) =>
        by === 'id' ? withJobOptions(flows, { id: page }).run(page) : flows.keyed(page);
      steps.effect = async (page) => (page !== 'a' && (await beforeLinks()), page);
      flows.body = async (flow, page) => {
        await steps.reserve(page);
        await Promise.all((links[page] ?? []).map((next) => wait(flow, () => visit(next))));
      };
      const { id } = await enqueued(visit('a'));
      await opened.run();
      const all = async () => (await jobs.list({ order: 'oldest' })).items;
      return { ...opened, id, all };
    }

    it.each(['dedupe key', 'id'])('stops if its %s closes a circle', async (by) => {
      const { id, all, jobs, run, steps } = await openCrawler({ a: ['b'], b: ['c'], c: ['a'] }, by);
      const found = await all();
      expect(found.map(({ state }) => state)).toEqual(['dead', 'dead', 'dead']);
      expect(found[2].error.message).toContain('waits for a workflow that is waiting for it');

      await jobs.cancel(id);
      await run();
      expect((await all()).map(({ state }) => state)).toEqual(Array(3).fill('cancelled'));
      expect(steps.log.slice(3).sort()).toEqual(['release a a', 'release b b', 'release c c']);
    });

    it('stops if two siblings close one at the same time', async () => {
      const both = latch();
      let arrived = 0;
      const meet = () => (++arrived === 2 && both.open(), both.opened);
      const { all } = await openCrawler({ a: ['b', 'c'], b: ['c'], c: ['b'] }, undefined, meet);
      expect((await all()).map(({ state }) => state)).toEqual(['dead', 'dead', 'dead']);
    });

    it('goes on if two only share a child', async () => {
      const { all } = await openCrawler({ a: ['b', 'c'], b: ['d'], c: ['d', 'b'] }, 'id');
      expect((await all()).map(({ state }) => state)).toEqual(Array(4).fill('completed'));
    });
  });

  it.each(WAITS)('reads no keys for the %s of a workflow that has none', async (_, wait) => {
    const { keyed, start, run, engine } = await openWith(open, Debounced);
    await start((flow) => wait(flow, () => keyed.run('a', true)));
    const get = jest.spyOn(engine.reader, 'get');
    await run('1m');
    expect(get).not.toHaveBeenCalled();
  });
});

describe('order keys, which only PostgreSQL has', () => {
  const open = (_, extras) => bootWorkflows({ database: url() }, extras);

  it.each(WAITS)('stop a workflow whose %s needs its own', async (_, wait) => {
    const { keyed, finish, jobs } = await openWith(open, Ordered);
    keyed.body = (flow) => wait(flow, () => keyed.child('a'));
    const { state, error } = await finish('a');
    expect([state, await jobs.count({ name: 'Ordered.child' })]).toEqual(['dead', 0]);
    expect(error.message).toMatch(/Ordered.run waits for Ordered.child.*order key.*another key/);
    expect((await finish('b')).state).toBe('completed');
  });

  it.each(WAITS)("stop a workflow whose %s needs its parent's", async (_, wait) => {
    const { keyed, flows, finish, jobs } = await openWith(open, Ordered);
    keyed.body = () => resultOf(flows.run());
    flows.body = (flow) => wait(flow, () => keyed.child('a'));
    const { state, error } = await finish('a');
    expect([state, await jobs.count({ name: 'Ordered.child' })]).toEqual(['dead', 0]);
    expect(error.message).toMatch(/Ordered.run waits for Ordered.child.*order key/);
  });

  it('let a workflow start a detached job with its own', async () => {
    const { keyed, finish, jobs } = await openWith(open, Ordered);
    keyed.body = () => keyed.child('a');
    await finish('a');
    expect(await jobs.count({ state: 'completed' })).toBe(2);
  });
});
