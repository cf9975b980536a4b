import { describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Durable, enqueued, resultOf } from 'nestjs-async/durable';
import { currentWorkflow, Workflow } from 'nestjs-async/workflows';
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

  it('let a workflow start a detached job with its own', async () => {
    const { keyed, finish, jobs } = await openWith(open, Ordered);
    keyed.body = () => keyed.child('a');
    await finish('a');
    expect(await jobs.count({ state: 'completed' })).toBe(2);
  });
});
