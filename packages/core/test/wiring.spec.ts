import { expect, it, jest } from '@jest/globals';
import { Logger, Module, Scope } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import fc from 'fast-check';
import { Async, AsyncModule, InjectExecutor, Recover, Retryable } from 'nestjs-async';
import { annotate } from 'nestjs-async/extension';
import { defineCompanion, parseDuration } from 'nestjs-async/internal';
import { boot, compile, latch } from '@nestjs-async/test-support';

/** A class `Mailer` whose method `send` has the decorators. */
function mailerWith(...decorators) {
  class Mailer {
    async send() {}
  }
  const descriptor = Object.getOwnPropertyDescriptor(Mailer.prototype, 'send');
  for (const decorator of decorators) decorator(Mailer.prototype, 'send', descriptor);
  return Mailer;
}

const Companion = (...target: [object]) =>
  annotate({ name: '@Companion', module: 'CompanionModule.forRoot()' }, {}, ...target);

it.each([
  [{ executor: {} }, "AsyncModule has no option 'executor'. Use one of: executors,"],
  [{ shutdownTimeout: 'soon' }, /AsyncModule.shutdownTimeout must be milliseconds.*'soon'/],
  [{ onUncaughtError: 'log' }, 'AsyncModule.onUncaughtError must be a function'],
  [{ executors: 'postgres://ann:s3cret@db' }, "but it is 'postgres://…'."],
  [{ executors: [] }, 'AsyncModule.executors must be an object'],
  [{ executors: { a: { concurency: 1 } } }, "executors.a has no option 'concurency'"],
  [{ executors: { a: { concurrency: 0 } } }, 'executors.a.concurrency must be a whole number'],
  [{ executors: { a: { concurrency: '' } } }, 'executors.a.concurrency must be a whole number'],
  [{ executors: { a: { queueCapacity: 1.5 } } }, 'executors.a.queueCapacity must be a whole'],
  [{ executors: { a: { timeout: 0 } } }, 'executors.a.timeout must be a duration above zero'],
  [{ executors: { a: { allowCoreTimeout: 'yes' } } }, 'must be true or false'],
  [{ executors: { a: { rejectionPolicy: 'drop' } } }, "must be one of 'abort', 'caller-runs'"],
  [{ executors: { a: { concurrency: 2, maxPoolSize: 4 } } }, 'both concurrency and a pool size'],
  [{ executors: { a: { corePoolSize: 4, maxPoolSize: 2 } } }, 'maxPoolSize 2 below corePoolSize 4'],
  [
    { executors: { a: { corePoolSize: 2, maxPoolSize: 4, queueCapacity: Infinity } } },
    'executors.a can never reach maxPoolSize 4',
  ],
])('refuses the options %j', async (options, message) => {
  await expect(boot({}, options as never)).rejects.toThrow(message);
});

it.each([
  [[Async('mail')], /Mailer.send uses the executor 'mail'.*Known executors: 'notify', 'default'/],
  [[Async({ name: 'x' } as never)], "Mailer.send: @Async has no option 'name'"],
  [[Async(), Async('notify')], 'Mailer.send has @Async and @Async. Keep one.'],
  [[Retryable({ maxAttempts: 0 })], 'Mailer.send: @Retryable.maxAttempts must be'],
  [[Retryable({ retryFor: [undefined as never] })], 'retryFor[0] must be an error class'],
  [[Retryable({ backoff: { delay: '2s', maxDelay: '1s' } })], 'maxDelay below its delay'],
  [[Retryable({ recover: 'typo' })], "Mailer.send has recover: 'typo', but Mailer has no such"],
  [[Recover(Error)], 'Mailer.send has @Recover, but Mailer has no @Retryable method'],
  [[Companion], /Mailer.send has @Companion.*Add CompanionModule.forRoot\(\)/],
])('refuses the decorators of case %#', async (decorators, message) => {
  const providers = [mailerWith(...decorators)];
  await expect(boot({ providers }, { executors: { notify: {} } })).rejects.toThrow(message);
});

it('refuses to inject an unknown executor', async () => {
  class Reports {
    constructor(@InjectExecutor('cpu') executor) {
      executor.stats();
    }
  }
  await expect(boot({ providers: [Reports] })).rejects.toThrow(
    /Reports uses the executor 'cpu'.*Known executors: 'default'/,
  );
});

it('refuses two equally good @Recover methods', async () => {
  class Mailer {
    @Retryable() async send(_id: number) {}
    @Recover(TypeError) first(_error: TypeError, _id: number) {}
    @Recover() second(_error: TypeError, _id: number) {}
  }
  await expect(boot({ providers: [Mailer] })).rejects.toThrow(
    /Mailer.first and Mailer.second are equally good .* TypeError in Mailer.send.*recover: 'first'/,
  );
});

it('refuses a bare @Recover whose first parameter is no error', async () => {
  class Mailer {
    @Retryable() async send(_id: number) {}
    @Recover() keep(_id: number) {}
  }
  await expect(boot({ providers: [Mailer] })).rejects.toThrow(
    'Mailer.keep: @Recover() cannot tell',
  );
});

it('refuses a @Recover that suits no method', async () => {
  class Mailer {
    @Retryable() async send(_id: number) {}
    @Recover() keep(_error: Error, _id: string) {}
  }
  await expect(boot({ providers: [Mailer] })).rejects.toThrow(
    'Mailer.keep has @Recover, but its parameters do not suit Mailer.send',
  );
});

it('closes what companions opened when the boot fails', async () => {
  const { app, runtime } = await compile({ providers: [mailerWith(Async('mail'))] });
  const close = jest.fn<() => void>();
  runtime.lifecycle.add({ close });

  await expect(app.init()).rejects.toThrow("executor 'mail'");
  expect(close).toHaveBeenCalledTimes(1);
});

it('closes them too when one of them cannot start', async () => {
  const { app, runtime } = await compile();
  const close = jest.fn<() => void>();
  runtime.lifecycle.add({ start: () => Promise.reject(new Error('no start')), close });

  await expect(app.init()).rejects.toThrow('no start');
  expect(close).toHaveBeenCalledTimes(1);
});

it('refuses a decorator on a static method', () => {
  expect(() => {
    class Mailer {
      @Async() static async send() {}
    }
    return Mailer;
  }).toThrow('@Async is on Mailer.send, which is not an instance method');
});

it('checks a request-scoped factory by its token', async () => {
  const Mailer = mailerWith(Async('mail'));
  const providers = [{ provide: Mailer, scope: Scope.REQUEST, useFactory: () => new Mailer() }];

  await expect(boot({ providers })).rejects.toThrow("executor 'mail'");
});

it('says why boot is stuck when the options wait for a task', async () => {
  const Mailer = mailerWith(Async());
  @Module({ providers: [Mailer], exports: [Mailer] })
  class Mail {}
  const warn = jest.spyOn(Logger.prototype, 'warn').mockImplementation(() => {});
  const called = latch();
  const useFactory = (mailer) => mailer.send().then(called.open());
  jest.useFakeTimers();
  void Test.createTestingModule({
    imports: [AsyncModule.forRootAsync({ imports: [Mail], inject: [Mailer], useFactory })],
  }).compile();
  await called.opened;
  jest.advanceTimersByTime(5_000);
  jest.useRealTimers();

  expect(warn).toHaveBeenCalledWith(expect.stringMatching(/Mailer.send.*move it to onModuleInit/));
  warn.mockRestore();
});

it('checks a lazy module when it is loaded', async () => {
  @Module({ providers: [mailerWith(Async('mail'))] })
  class Lazy {}
  const { app } = await boot();

  await expect(app.get(LazyModuleLoader).load(() => Lazy)).rejects.toThrow("executor 'mail'");
});

it('refuses a second forRoot, none at all, and a companion alone', async () => {
  const alone = (metadata) => Test.createTestingModule(metadata).compile();

  await expect(boot({ imports: [AsyncModule.forRoot()] })).rejects.toThrow('imported twice');
  await expect(alone({ imports: [AsyncModule] })).rejects.toThrow(
    'AsyncModule is imported without forRoot. It is global: import it once, as AsyncModule.forRoot()',
  );
  const Batch = defineCompanion({ name: 'BatchModule', create: () => ({}) });
  await expect(alone({ imports: [Batch.forRoot()] })).rejects.toThrow(
    'BatchModule needs AsyncModule',
  );
});

it('reads a duration in any case and spacing', () => {
  const units = { ms: 1, s: 1e3, seconds: 1e3, m: 6e4, min: 6e4, h: 36e5, d: 864e5, '': 1 };
  const spaces = fc.constantFrom('', ' ', '  ');
  const unit = fc.constantFrom(...Object.keys(units)).chain((it) => fc.mixedCase(fc.constant(it)));
  const property = fc.property(fc.nat(), unit, spaces, spaces, (amount, name, gap, pad) => {
    const millis = amount * units[name.toLowerCase()];
    expect(parseDuration(`${pad}${amount}${gap}${name}${pad}`, 'x')).toBe(millis);
  });
  fc.assert(property, { seed: 1, numRuns: 1_000 });
});

it('turns anything else into a duration of at least zero, or into a message', () => {
  const nearMiss = fc.string({ unit: fc.constantFrom(...'0123456789.-+e smhdy,x') });
  const property = fc.property(fc.oneof(fc.anything(), nearMiss), (value) => {
    let outcome: unknown;
    try {
      outcome = parseDuration(value, 'x') >= 0;
    } catch (error) {
      outcome = (error as Error).message.startsWith('x must be milliseconds or a duration');
    }
    expect(outcome).toBe(true);
  });
  fc.assert(property, { seed: 1, numRuns: 5_000 });
});
