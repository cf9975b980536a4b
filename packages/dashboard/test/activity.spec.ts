import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Async, Recover, Retryable } from 'nestjs-async';
import { latch, until } from '@nestjs-async/test-support';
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

const wordFor = (n: number) => String(n).replace(/\d/g, (digit) => 'qrstuvwxyz'[Number(digit)]);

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
    expect(total(history.rejected)).toBe(4);
  });

  it('pages the running tasks, oldest first', async () => {
    const { executor, read } = await serve();
    const release = latch();
    for (let n = 0; n < 12; n++) void executor.submit(() => release.opened, { name: `t${n}` });
    const [first, second, beyond] = await Promise.all(
      ['', '10', '70'].map((after) => read(`running?after=${after}`)),
    );
    const { oldestAge } = await read('executors');
    release.open();

    expect(first).toMatchObject({ total: 12, next: '10', items: { length: 10 } });
    expect(first.items[0]).toMatchObject({ name: 't0', worker: 'default-1', attempt: 1 });
    expect(oldestAge).toBeGreaterThan(first.items[0].age);
    expect(second).toMatchObject({ items: [{ name: 't10' }, { name: 't11' }] });
    expect([second.next, beyond.items]).toEqual([undefined, []]);
    expect((await read('running?after=-1')).message).toMatch(/'after' must be/);
  });

  it('marks a task that ignores its timeout', async () => {
    const { executor, read } = await serve();
    const release = latch();
    await executor.submit(() => release.opened, { name: 'stuck', timeout: 1 }).catch(() => {});
    const { items } = await read('running');
    const { process } = await read('status');
    release.open();
    expect(process.executors).toMatchObject([{ aborted: 1 }]);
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
    await until(async () => (await read('running')).items[0].lastError?.summary === '502');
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
      {
        name: 'Mailer.retryInPlace',
        error: { summary: 'TypeError: still down' },
        counts: { retried: 1, failed: 1 },
      },
      {
        error: { summary: 'RangeError: full', trace: expect.stringMatching(/Caused by.*disk/) },
        counts: { failed: 2 },
      },
      { name: 'Mailer.fail', error: { summary: 'plain text' }, counts: { failed: 1 } },
    ]);
  });

  it('counts recovered calls, retries and final failures apart', async () => {
    @Injectable()
    class Notifier {
      @Async()
      @Retryable({ maxAttempts: 3, backoff: { delay: 0 } })
      async send(outcome: 'completed' | 'recovered' | 'failed') {
        if (outcome !== 'completed') throw new Error('502');
      }
      @Recover(Error)
      async keep(error: Error, outcome: string) {
        if (outcome === 'failed') throw error;
      }
    }
    const { app, read, idle } = await serve({ providers: [Notifier] });
    const outcomes = ['completed', 'failed', ...Array(7).fill('recovered')];
    for (const outcome of outcomes) void app.get(Notifier).send(outcome);
    await idle();

    const counts = { retried: 16, recovered: 7, failed: 1 };
    const { recent, executors } = await read('executors');
    expect(recent).toEqual({ completed: 1, rejected: 0, ...counts });
    expect(executors).toMatchObject([recent]);
    expect((await read('failures')).items).toMatchObject([{ counts }]);
  });

  it('lists a failure that @Recover took outside of any task', async () => {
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
    expect((await read('failures')).items).toMatchObject([{ counts: { recovered: 1 } }]);
    expect((await read('executors')).recent.recovered).toBe(1);
  });

  it('shows the class of an error that sets no name, and inner errors', async () => {
    class CardDeclined extends Error {}
    const { mailer, read } = await serveMailer();
    await mailer.fail(new CardDeclined('402')).catch(() => {});
    await mailer
      .fail(new AggregateError([new TypeError('v4'), new CardDeclined('v6')]))
      .catch(() => {});
    const [aggregate, declined] = (await read('failures')).items;
    expect(declined.error.summary).toBe('CardDeclined: 402');
    expect(aggregate.error.summary).toBe('AggregateError: v4; v6');
    expect(aggregate.error.trace).toMatch(/Inner error: TypeError: v4.*Inner error: CardDeclined/s);
  });

  it.each<[string, (n: number) => string, number]>([
    ['a number', (n) => `Order ${n} not found`, 1],
    ['an id', () => `Order ${crypto.randomUUID().replace(/^./, '0')} not found`, 1],
    ['an HTTP status', (n) => `Request failed with status code ${n % 2 ? 500 : 404}`, 2],
    ['a word', (n) => `No user ${wordFor(n)}`, 6],
  ])('lets no flood of messages that differ by %s push others out', async (_, messageFor, rows) => {
    const { mailer, read, idle } = await serveMailer();
    void mailer.fail(new RangeError('the disk is full'));
    for (let n = 0; n < 250; n++) void mailer.fail(new Error(messageFor(n)));
    await idle();
    const { items } = await read('failures');
    expect(items).toHaveLength(rows + 1);
    expect(items.pop().error.summary).toBe('RangeError: the disk is full');
    expect(total(items.map((row: { counts: { failed: number } }) => row.counts.failed))).toBe(250);
  });

  it('bounds the number and the size of failures', async () => {
    const { executor, read, idle } = await serve();
    const fail = (name: string, message: string) =>
      void executor.submit(() => Promise.reject(new Error(message)), { name });
    for (let n = 0; n < 205; n++) fail(wordFor(n), 'refused');
    fail('long', 'x'.repeat(1_000_000));
    await idle();
    const { total, items } = await read('failures');
    expect([total, items[0].error.summary.length]).toEqual([200, 501]);
    expect(items[0].error.trace.length).toBeLessThan(10_000);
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
    expect((await read('setup')).views).toEqual(['status', 'executors', 'running', 'failures']);
  });
});
