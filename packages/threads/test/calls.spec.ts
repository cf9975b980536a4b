import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setImmediate } from 'node:timers/promises';
import { threadId } from 'node:worker_threads';
import { afterAll, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { Logger, NotFoundException } from '@nestjs/common';
import { accepted, TaskDeadlockError, TaskRejectedError } from 'nestjs-async';
import { CLS_ID, ClsServiceManager } from 'nestjs-cls';
import { pino } from 'pino';
import { clsPropagator } from 'nestjs-async/cls';
import { ContextPropagationModule } from 'nestjs-async/context';
import { ThreadCloneError, transfer } from 'nestjs-async/threads';
import { closeAfterTest, until } from '@nestjs-async/test-support';
import { LedgerError, PerCall, QuotaError, request } from './fixtures/providers.js';
import { failureOf, fixture, gate, start, type Started } from './support.js';

let pool: Started;

beforeAll(async () => {
  pool = await start(
    { entry: fixture('context.module.js'), queueCapacity: 1, errors: [QuotaError] },
    { imports: [ContextPropagationModule.forRoot({ propagators: [request, clsPropagator()] })] },
  );
});
afterAll(() => pool.app.close());

describe('a call', () => {
  it('runs in a thread that has booted once, with injected services', async () => {
    const first = await pool.cruncher.gross(100);
    const second = await pool.cruncher.gross(200);
    expect(first).toMatchObject({ gross: 125, inPool: true });
    expect(first.threadId).not.toBe(threadId);
    expect(second).toEqual({ ...first, gross: 250, calls: first.calls + 1 });
    expect(pool.cruncher.calls).toBe(0);
  });

  it('does not bounce from a thread back to the pool', async () => {
    const { outer, inner } = await pool.cruncher.nested();
    expect(inner).toEqual({ threadId: outer, executor: 'cpu' });
  });

  it('has currentTask()', async () => {
    expect(await pool.cruncher.task('a')).toEqual({
      name: 'Cruncher.task',
      executor: 'cpu',
      worker: 'cpu-1',
      attempt: 1,
      args: ['a'],
      aborted: false,
    });
  });

  it('gets a new instance of a request-scoped provider', async () => {
    const perCall = await pool.app.resolve(PerCall);
    expect([await perCall.count(), await perCall.count()]).toEqual([1, 1]);
  });

  it('goes through the bounded queue, the stats and the events', async () => {
    const { cruncher, executor, runtime } = pool;
    await executor.idle();
    const before = executor.stats();
    const publish = jest.fn<(event: { type: string }) => void>();
    const unsubscribe = runtime.events.observe({ onEvent: publish });
    const held = gate();
    const calls = [cruncher.block(held.cells), cruncher.echo()];
    await expect(accepted(cruncher.echo())).rejects.toBeInstanceOf(TaskRejectedError);
    await until(held.count);
    expect(executor.stats()).toMatchObject({ active: 1, queued: 1, rejected: before.rejected + 1 });

    held.open();
    await Promise.all(calls);
    unsubscribe();
    expect(executor.stats().completed).toBe(before.completed + 2);
    expect(publish.mock.calls.map(([{ type }]) => type).slice(-4)).toEqual([
      'started',
      'completed',
      'started',
      'completed',
    ]);
  });
});

describe('a full pool', () => {
  async function fill(rejectionPolicy: string) {
    const { app, cruncher, executor } = await start({ queueCapacity: 1, rejectionPolicy });
    closeAfterTest(app);
    const held = gate();
    void cruncher.block(held.cells);
    await until(held.count);
    const calls = [cruncher.echo('queued'), cruncher.echo('extra')];
    return { executor, held, calls, outcomes: Promise.allSettled(calls) };
  }

  it("admits a call under 'wait' once there is room", async () => {
    const { executor, held, calls } = await fill('wait');
    const admission = accepted(calls[1]).then(() => 'admitted');
    const early = await Promise.race([admission, setImmediate('waiting')]);
    const stats = executor.stats();
    held.open();
    expect([early, await admission]).toEqual(['waiting', 'admitted']);
    expect(stats).toMatchObject({ active: 1, queued: 2, rejected: 0 });
    expect(await Promise.all(calls)).toEqual([['queued'], ['extra']]);
  });

  const dropped = { reason: expect.any(TaskRejectedError) };
  it.each([
    ['discard', [{ value: ['queued'] }, dropped]],
    ['discard-oldest', [dropped, { value: ['extra'] }]],
  ])("drops a call under '%s'", async (policy, expected) => {
    const { executor, held, calls, outcomes } = await fill(policy);
    await accepted(calls[1]).finally(held.open);
    expect(await outcomes).toMatchObject(expected);
    expect(executor.stats().rejected).toBe(1);
  });
});

describe('arguments and results', () => {
  it('cross by structured clone', async () => {
    const loop: Record<string, unknown> = {};
    loop.self = loop;
    const [date, map, big, copy, pattern] = await pool.cruncher.echo(
      ...[new Date(5), new Map([[1, new Set([2])]]), 7n, loop, /a/g],
    );
    expect([date.getTime(), [...map.get(1)], big, String(pattern)]).toEqual([5, [2], 7n, '/a/g']);
    expect(copy.self).toBe(copy);
  });

  it('keep a Buffer a Buffer, both ways and at any depth', async () => {
    expect(await pool.cruncher.hex({ bytes: Buffer.from('hi') })).toBe('6869');
    const [[file]] = await pool.cruncher.echo([Buffer.from('hi')]);
    expect(file.toString()).toBe('hi');
  });

  it('move a buffer that is marked, both ways', async () => {
    const bytes = Buffer.alloc(3, 5);
    const { image } = await pool.cruncher.invert(transfer(bytes));
    expect([...image]).toEqual([250, 250, 250]);
    expect([bytes.byteLength, await pool.cruncher.bytesLeft()]).toEqual([0, 0]);
    await expect(pool.cruncher.invert(bytes)).rejects.toThrow(/already been transferred/);
  });

  it('copy a marked view whose memory is shared with others', async () => {
    const whole = Buffer.alloc(4, 1);
    expect(await pool.cruncher.hex({ bytes: transfer(whole.subarray(2)) })).toBe('0101');
    expect(whole.byteLength).toBe(4);
  });

  it('copy a marked buffer that a retry needs again', async () => {
    expect(await pool.ledger.measure(transfer(new ArrayBuffer(9)))).toBe(9);
  });

  const deep = Array.from({ length: 5_000 }).reduce((next) => ({ next }), {});
  it.each([
    [() => {}, 'it is a function'],
    [{ rows: [1, { format: Symbol() }] }, 'rows[1].format is a symbol'],
    [{ later: Promise.resolve() }, 'later is of the type Promise'],
    [new URL('file:///report'), 'it is of the type URL'],
    [new Proxy({}, {}), 'it is a Proxy'],
    [deep, 'nested more than 1000 levels deep'],
  ])('that cannot cross are named (%#)', async (value, problem) => {
    const error = await failureOf(pool.cruncher.echo('fine', value));
    expect(error).toBeInstanceOf(ThreadCloneError);
    expect(error.message).toContain('argument 2 of Cruncher.echo');
    expect(error.message).toContain(problem);
  });

  it('cost no thread when the result cannot cross', async () => {
    const before = (await pool.cruncher.gross(0)).threadId;
    const error = await failureOf(pool.cruncher.unsendable());
    expect(error).toBeInstanceOf(ThreadCloneError);
    expect(error.message).toMatch(/result of Cruncher.unsendable.*rows\[0].format is a function/);
    expect((await pool.cruncher.gross(0)).threadId).toBe(before);
  });
});

describe('an error', () => {
  const thrown = (kind: string) => failureOf(pool.cruncher.fail(kind));

  it('keeps its message, stack, cause and fields', async () => {
    const error = await thrown('ledger');
    expect(error).toBeInstanceOf(Error);
    expect(error.constructor.name).toBe('LedgerError');
    expect([error.message, error.account]).toEqual(['out of balance', 7]);
    expect({ ...error }).toEqual({ code: 'E_LEDGER' });
    expect(error.stack).toContain('fixtures/providers.js');
    expect(error.cause).toBeInstanceOf(RangeError);
  });

  it("keeps a class that is built in, Nest's, or listed in errors", async () => {
    expect(await thrown('quota')).toBeInstanceOf(QuotaError);
    expect((await thrown('aggregate')).errors).toEqual([expect.any(TypeError), 'second']);
    expect(await thrown('abort')).toMatchObject({ name: 'AbortError', message: 'stopped' });
    expect(await thrown('deadlock')).toBeInstanceOf(TaskDeadlockError);
    const http = await thrown('http');
    expect(http).toBeInstanceOf(NotFoundException);
    expect([http.getStatus(), http.getResponse().message]).toEqual([404, 'no such report']);
  });

  it('arrives with a cycle, and without the fields that cannot cross', async () => {
    const error = await thrown('messy');
    expect(error.cause).toBe(error);
    expect(error.response).toEqual({ status: 502, body: Buffer.from('bad') });
    expect([error.socket, error.rows]).toEqual([undefined, undefined]);
  });

  it('of axios keeps the status, the headers and the body of its response', async () => {
    const server = createServer((_, response) => {
      response.writeHead(429, { 'Retry-After': '3', Connection: 'close' }).end('{"left":0}');
    });
    await once(closeAfterTest(server).listen(0, '127.0.0.1'), 'listening');
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
    expect(await failureOf(pool.cruncher.download(url))).toMatchObject({
      isAxiosError: true,
      config: { url, headers: { Accept: expect.any(String) } },
      response: { status: 429, headers: { 'retry-after': '3' }, data: { left: 0 } },
    });
  });

  it('keeps the headers of a fetch response, as a Map', async () => {
    expect((await thrown('fetch')).headers.get('retry-after')).toBe('3');
  });

  it('may be any value', async () => {
    expect(await thrown('text')).toBe('just text');
  });

  it.each(['ledger', 'subclass'])('is retried and recovered by class: %s', async (kind) => {
    const attempts = gate();
    expect(await pool.ledger.post(kind, attempts.cells)).toEqual({ kind, account: 7, threadId });
    expect(attempts.count()).toBe(3);
  });

  it('is retried for its cause', async () => {
    const attempts = gate();
    const error = await failureOf(pool.ledger.post('cause', attempts.cells));
    expect(error.cause).toBeInstanceOf(LedgerError);
    expect(attempts.count()).toBe(3);
  });

  it.each(['quota', 'namesake'])('of another class is not retried: %s', async (kind) => {
    const attempts = gate();
    expect(await failureOf(pool.ledger.post(kind, attempts.cells))).not.toBeInstanceOf(LedgerError);
    expect(attempts.count()).toBe(1);
  });

  it('goes to onUncaughtError if nobody awaits the call', async () => {
    void pool.cruncher.fail('quota');
    await pool.idle();
    expect(pool.uncaught).toMatchObject([
      { error: expect.any(QuotaError), task: { name: 'Cruncher.fail', executor: 'cpu' } },
    ]);
  });
});

describe('context', () => {
  it('crosses, and does not stay for the next task', async () => {
    const store = { tenant: 'acme' };
    expect(await request.run(store, () => pool.cruncher.context())).toEqual(store);
    expect(await pool.cruncher.context()).toBeUndefined();
  });

  it('of nestjs-cls crosses without its logger', async () => {
    const store = { [CLS_ID]: 'r-1', tenant: 'acme', logger: pino({ enabled: false }) };
    const seen = await ClsServiceManager.getClsService().runWith(store, () => pool.cruncher.cls());
    expect(seen).toEqual({ id: 'r-1', tenant: 'acme', hasLogger: false });
  });

  it('loses only what cannot cross, with one warning', async () => {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const store = { tenant: 'acme', log: () => {} };
    const read = () => request.run(store, () => pool.cruncher.context());
    expect([await read(), await read()]).toEqual([{ tenant: 'acme' }, { tenant: 'acme' }]);
    expect(warn.mock.calls).toEqual([[expect.stringContaining('.log cannot be copied')]]);
    warn.mockRestore();
  });
});
