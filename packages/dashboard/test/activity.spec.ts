import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Async, Recover, Retryable } from 'nestjs-async';
import { latch, until } from '@nestjs-async/test-support';
import { FAILURE_LIMIT } from '../src/activity/failure-log.js';
import { serve } from './serve.js';

@Injectable()
class Mailer {
  readonly release = latch();

  @Async()
  async hold(_secret: string) {
    await this.release.opened;
  }

  @Async()
  async fail(error: unknown, _secret?: string) {
    throw error;
  }

  @Retryable({ maxAttempts: 2, backoff: { delay: 0 } })
  async retryInPlace() {
    throw new TypeError('still down');
  }
}

async function serveMailer(setup: Parameters<typeof serve>[0] = {}) {
  const served = await serve({ providers: [Mailer], ...setup });
  return { ...served, mailer: served.app.get(Mailer) };
}

const total = (values: number[]) => values.reduce((sum, value) => sum + value);

describe("the dashboard's view of this process", () => {
  it('shows a burst that came and went between two polls', async () => {
    const core = { executors: { default: { concurrency: 2, queueCapacity: 3 } } };
    const { mailer, read, idle } = await serveMailer({ core });
    mailer.release.open();
    for (let call = 0; call < 9; call++) void mailer.hold('');
    await idle();

    const [{ history, ...executor }] = (await read('executors')).executors;
    expect(executor).toMatchObject({ name: 'default', maxPoolSize: 2, active: 0, completed: 5 });
    expect([Math.max(...history.active), Math.max(...history.queued)]).toEqual([2, 3]);
    expect([total(history.completed), total(history.rejected)]).toEqual([5, 4]);
  });

  it('pages the running tasks, oldest first', async () => {
    const { executor, read } = await serve();
    const release = latch();
    for (let n = 0; n < 12; n++) void executor.submit(() => release.opened, { name: `t${n}` });
    const [first, second, beyond] = await Promise.all(
      ['', '10', '70'].map((after) => read(`running?after=${after}`)),
    );
    const { oldest } = await read('executors');
    release.open();

    expect(first).toMatchObject({ total: 12, next: '10', items: { length: 10 } });
    expect(first.items[0]).toMatchObject({ name: 't0', worker: 'default-1', attempt: 1 });
    expect(oldest.name).toBe('t0');
    expect(oldest.age).toBeGreaterThan(first.items[0].age);
    expect(second).toMatchObject({ items: [{ name: 't10' }, { name: 't11' }] });
    expect([second.next, beyond.items]).toEqual([undefined, []]);
    expect((await read('running?after=-1')).message).toMatch(/'after' must be/);
  });

  it('marks a task that ignores its timeout', async () => {
    const { executor, read } = await serve();
    const release = latch();
    await executor.submit(() => release.opened, { name: 'stuck', timeout: 1 }).catch(() => {});
    const { items } = await read('running');
    release.open();
    expect(items).toMatchObject([{ name: 'stuck', isAborted: true }]);
  });

  it('marks a task that waits to retry', async () => {
    @Injectable()
    class Flaky {
      @Async()
      @Retryable({ backoff: { delay: '1h' } })
      async call() {
        throw new Error('502');
      }
    }
    const { app, read, runtime } = await serve({ providers: [Flaky] });
    void app.get(Flaky).call();
    await until(async () => (await read('running')).items[0].lastError === '502');
    expect((await read('running')).items[0].retryIn).toBeGreaterThan(60_000);
    runtime.lifecycle.abandon('the test ended');
  });

  it('counts each failure once, awaited or not, and puts repeats in one row', async () => {
    const { mailer, read, idle } = await serveMailer();
    await mailer.fail(new RangeError('full', { cause: new Error('disk') })).catch(() => {});
    void mailer.fail('plain text');
    void mailer.fail(new RangeError('full'));
    await idle();
    void mailer.retryInPlace();
    await until(async () => (await read('failures')).total === 3);

    expect((await read('failures')).items).toMatchObject([
      { name: 'Mailer.retryInPlace', error: 'TypeError: still down', count: 1 },
      { error: 'RangeError: full', count: 2, stack: expect.stringMatching(/Caused by.*disk/) },
      { name: 'Mailer.fail', kind: 'failed', error: 'plain text', count: 1 },
    ]);
  });

  it('lists a failure that @Recover took', async () => {
    @Injectable()
    class Gateway {
      @Retryable({ maxAttempts: 1 })
      async charge() {
        throw new Error('declined');
      }
      @Recover(Error)
      async keep() {}
    }
    const { app, read } = await serve({ providers: [Gateway] });
    await app.get(Gateway).charge();
    expect((await read('failures')).items).toMatchObject([
      { kind: 'recovered', error: 'declined' },
    ]);
  });

  it('bounds the number and the size of failures', async () => {
    const { mailer, read, idle } = await serveMailer();
    for (let n = 0; n < FAILURE_LIMIT + 5; n++) void mailer.fail(new Error(`e${n}`));
    void mailer.fail(new Error('x'.repeat(1_000_000)));
    await idle();
    const { total, items } = await read('failures');
    expect(total).toBe(FAILURE_LIMIT);
    expect([items[0].error.length, items[0].stack.length]).toEqual([501, 4001]);
  });

  it.each([
    ['hides arguments by default', undefined, undefined],
    ['shows what the formatter returns', (args, name) => `${name}/${args.length}`, 'Mailer.fail/2'],
    ['outlasts a broken formatter', () => JSON.parse('hunter2'), '(formatArguments failed)'],
  ] as [string, (args: readonly unknown[], name: string) => string, string?][])(
    '%s',
    async (_, formatArguments, expected) => {
      const { mailer, read } = await serveMailer({ dashboard: { formatArguments } });
      void mailer.hold('hunter2');
      const error = Object.assign(new Error('refused'), { password: 'hunter2' });
      await mailer.fail(error, 'hunter2').catch(() => {});
      const [running, failures] = await Promise.all(['running', 'failures'].map(read));
      mailer.release.open();

      expect(JSON.stringify([running, failures])).not.toContain('hunter2');
      expect(failures.items[0].arguments).toBe(expected);
      expect(running.items[0].arguments).toBe(expected?.replace('fail/2', 'hold/1'));
    },
  );

  it('offers no section of a module that is not in use', async () => {
    const { read } = await serve();
    expect((await read('setup')).views).toEqual(['executors', 'running', 'failures']);
  });
});
