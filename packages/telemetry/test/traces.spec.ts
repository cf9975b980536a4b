import { describe, expect, it } from '@jest/globals';
import { Module, type ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { context, createTraceState, propagation, SpanStatusCode, trace } from '@opentelemetry/api';
import { TelemetryModule } from 'nestjs-async/telemetry';
import { boot, latch } from '@nestjs-async/test-support';
import { executors, Lookup, Mailer, SmtpError } from './mailer.js';
import { startSdk } from './sdk.js';

async function start(
  imports: ModuleMetadata['imports'] = [TelemetryModule.forRoot()],
  options = {},
) {
  const booted = await boot({ imports, providers: [Mailer, Lookup] }, { executors, ...options });
  return { ...booted, mailer: booted.app.get(Mailer) };
}

describe("a task's span", () => {
  it("is in its own caller's trace though it was queued, and is the parent of its work", async () => {
    const sdk = startSdk();
    const { mailer, idle } = await start();
    const callers = await Promise.all([1, 2, 3].map(() => sdk.request(() => void mailer.send(''))));
    await idle();

    const tasks = sdk.named('Mailer.send');
    expect(tasks.map((span) => span.parentSpanContext)).toEqual(callers);
    expect(sdk.named('smtp').map((span) => span.parentSpanContext)).toEqual(
      tasks.map((span) => span.spanContext()),
    );
    expect(tasks[0].attributes).toEqual({
      'nestjs_async.task.name': 'Mailer.send',
      'nestjs_async.executor.name': 'mail',
      'nestjs_async.worker.name': 'mail-1',
      'nestjs_async.task.queue.duration': expect.any(Number),
      'nestjs_async.task.attempt': 1,
      'nestjs_async.task.outcome': 'completed',
    });
  });

  it('starts a trace if the caller had none, also behind a task that had one', async () => {
    const sdk = startSdk();
    const { mailer } = await start();
    await sdk.request(() => void mailer.send(''));
    await mailer.send('');
    expect(sdk.named('Mailer.send').map((span) => !!span.parentSpanContext)).toEqual([true, false]);
  });

  it('records each failed attempt, and the last error', async () => {
    const sdk = startSdk();
    const { mailer } = await start();
    await mailer.fail(new SmtpError('down')).catch(() => {});

    const [span] = sdk.spans;
    const retry = (attempt: number) => ({
      name: 'nestjs_async.task.retrying',
      attributes: { 'nestjs_async.task.attempt': attempt, 'error.type': 'SmtpError' },
    });
    expect(span.events).toMatchObject([
      retry(1),
      retry(2),
      { name: 'exception', attributes: { 'exception.type': 'SmtpError' } },
    ]);
    expect(span.status).toEqual({ code: SpanStatusCode.ERROR, message: 'down' });
    expect(span.attributes['nestjs_async.task.attempt']).toBe(3);
  });

  it.each([undefined, null, 'text', Object.create(null)])('ends when %p is thrown', async (it) => {
    const sdk = startSdk();
    const { mailer } = await start();
    await mailer.fail(it).catch(() => {});
    expect(sdk.spans.map((span) => span.attributes['error.type'])).toEqual(['_OTHER']);
  });

  it('holds no argument, and no field of an error', async () => {
    const sdk = startSdk();
    const { mailer } = await start();
    await mailer.send('secret');
    await mailer.fail(new SmtpError('down')).catch(() => {});
    await mailer.fail({ password: 'secret' }).catch(() => {});
    const exported = sdk.spans.map(({ name, attributes, events, status }) => {
      return { name, attributes, events, status };
    });
    expect(exported).toHaveLength(4);
    expect(JSON.stringify([exported, await sdk.collect()])).not.toContain('secret');
  });

  it("shows a rejection in the caller's trace", async () => {
    const sdk = startSdk();
    const { mailer, idle } = await start();
    for (let i = 0; i < 3; i++) void mailer.send('');
    const caller = await sdk.request(() => mailer.send('').catch(() => {}));
    await idle();

    expect(sdk.named('Mailer.send')[0]).toMatchObject({
      parentSpanContext: caller,
      attributes: { 'nestjs_async.task.outcome': 'rejected', 'error.type': 'TaskRejectedError' },
    });
    expect(sdk.open.size).toBe(0);
  });

  it('ends at the timeout, though the body goes on, and only once', async () => {
    const sdk = startSdk();
    const { mailer, idle } = await start();
    const gate = latch();
    await mailer.hang(gate.opened).catch(() => {});
    expect(sdk.open.size).toBe(0);
    gate.open();
    await idle();
    expect(sdk.spans.map((span) => span.attributes['error.type'])).toEqual(['TaskTimeoutError']);
  });

  it('ends when shutdown abandons the task, running or queued', async () => {
    const sdk = startSdk();
    const { app, mailer } = await start(undefined, { shutdownTimeout: 50 });
    const gate = latch();
    const callers = [
      await sdk.request(() => void mailer.send('', gate.opened)),
      await sdk.request(() => void mailer.send('', gate.opened)),
    ];
    await app.close();

    const tasks = sdk.named('Mailer.send');
    expect(sdk.open.size).toBe(0);
    expect(tasks.map((span) => span.parentSpanContext)).toEqual(callers.toReversed());
    expect(tasks.map((span) => span.attributes['error.type'])).toEqual([
      'TaskAbandonedError',
      'TaskAbandonedError',
    ]);
    gate.open();
  });

  it('does not cost the task its run if the SDK throws', async () => {
    const onStart = ({ name }) => {
      if (name === 'Mailer.send') throw new Error('broken processor');
    };
    const sdk = startSdk({ processors: [{ onStart, onEnd() {} } as never] });
    const { mailer } = await start();
    await mailer.send('');
    expect(sdk.spans.map(({ name }) => name)).toEqual(['smtp']);
  });
});

it("puts the attempts of @Retryable alone on the caller's span", async () => {
  const sdk = startSdk();
  const { app } = await start();
  await sdk.request(() => app.get(Lookup).find());
  expect(sdk.spans).toHaveLength(1);
  expect(sdk.spans[0].events.map(({ name }) => name)).toEqual([
    'nestjs_async.task.retrying',
    'nestjs_async.task.recovering',
  ]);
});

describe('a trace that leaves the thread', () => {
  const span = {
    traceId: '0af7651916cd43dd8448eb211c80319c',
    spanId: 'b7ad6b7169203331',
    traceFlags: 0,
    traceState: createTraceState('vendor=1'),
  };
  const stored = { traceparent: `00-${span.traceId}-${span.spanId}-00`, tracestate: 'vendor=1' };

  it('is W3C trace context with its sampling decision; baggage goes to threads only', async () => {
    startSdk();
    const { contexts } = (await start()).runtime;
    const baggage = propagation.createBaggage({ user: { value: 'ann' } });
    const caller = propagation.setBaggage(trace.setSpanContext(context.active(), span), baggage);
    const snapshot = context.with(caller, () => contexts.capture());

    expect(contexts.serialize(snapshot, 'storage')).toEqual({ opentelemetry: stored });
    const arrived = contexts.deserialize(structuredClone(contexts.serialize(snapshot, 'thread')));
    const restored = contexts.run(arrived, () => context.active());
    expect(trace.getSpanContext(restored)).toEqual({ ...span, isRemote: true });
    expect(propagation.getBaggage(restored)?.getEntry('user')).toEqual({ value: 'ann' });
  });

  it.each([null, 7, { traceparent: 'ff-later-format' }])('is dropped if it is %p', async (data) => {
    startSdk();
    const { contexts } = (await start()).runtime;
    const arrived = contexts.deserialize({ opentelemetry: data });
    expect(contexts.run(arrived, () => trace.getActiveSpan())).toBeUndefined();
  });
});

it('exports the class, the inner errors and the causes of an error, and no other field', async () => {
  const sdk = startSdk();
  const { mailer } = await start();
  const error = new AggregateError([new SmtpError('v4')], '', { cause: new RangeError('dns') });
  await mailer.fail(error).catch(() => {});

  const { events } = sdk.named('Mailer.fail')[0];
  expect(events.map(({ name }) => name.split('.').at(-1))).toEqual([
    'retrying',
    'retrying',
    'exception',
  ]);
  for (const { attributes } of events) {
    expect(attributes!['exception.stacktrace']).toMatch(
      /^AggregateError: v4.*Inner error: SmtpError: v4.*Caused by: RangeError: dns/s,
    );
  }
  expect(JSON.stringify(events)).not.toContain('secret');
});

describe('TelemetryModule', () => {
  it('doubles nothing when it is imported twice', async () => {
    @Module({ imports: [TelemetryModule.forRoot()] })
    class Feature {}
    const sdk = startSdk();
    const { mailer } = await start([TelemetryModule.forRoot(), Feature]);
    await mailer.send('');
    expect(sdk.named('Mailer.send')).toHaveLength(1);
    expect(await sdk.points('task.duration')).toMatchObject({ 'mail Mailer.send': { count: 1 } });
  });

  it('takes providers that are not registered globally', async () => {
    const sdk = startSdk({ global: false });
    const { mailer } = await start([
      TelemetryModule.forRootAsync({ useFactory: async () => sdk.providers }),
    ]);
    await mailer.send('');
    expect(sdk.named('Mailer.send')).toHaveLength(1);
    expect(await sdk.points('task.duration')).toMatchObject({ 'mail Mailer.send': { count: 1 } });
  });

  it('runs tasks with no SDK at all', async () => {
    const { mailer } = await start();
    await expect(mailer.send('')).resolves.toBeUndefined();
  });

  it('refuses wrong wiring at boot', async () => {
    await expect(start([TelemetryModule.forRoot({ meterProvider: {} as never })])).rejects.toThrow(
      'TelemetryModule.meterProvider must be an OpenTelemetry provider',
    );
    const alone = Test.createTestingModule({ imports: [TelemetryModule.forRoot()] });
    await expect(alone.compile()).rejects.toThrow('TelemetryModule needs AsyncModule');
  });
});
