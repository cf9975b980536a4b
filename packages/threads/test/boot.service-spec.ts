import { AsyncLocalStorage } from 'node:async_hooks';
import { execFile } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { describe, expect, it, jest } from '@jest/globals';
import { ConsoleLogger, Logger } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { Async, AsyncConfigurationError } from 'nestjs-async';
import { alsPropagator, ContextPropagationModule } from 'nestjs-async/context';
import { TelemetryModule } from 'nestjs-async/telemetry';
import { threadPool } from 'nestjs-async/threads';
import { boot, closeAfterTest, compile } from '@nestjs-async/test-support';
import { Cruncher, moduleOf, providers, request } from './fixtures/providers.js';
import { regions } from './fixtures/regions.module.js';
import { Watcher } from './fixtures/watchful.module.js';
import { failureOf, fixture, start } from './support.js';

const pathOf = (name: string) => fileURLToPath(fixture(name));

describe('entry', () => {
  it.each([
    ['a path with no extension', pathOf('plain.module')],
    ['CommonJS, as the text of a URL', fixture('exports-default.cjs').href],
  ])('may be %s', async (_, entry) => {
    const { app, cruncher } = await start({ entry });
    closeAfterTest(app);
    expect(await cruncher.gross(4)).toMatchObject({ gross: 5, inPool: true });
  });

  it('may leave out the context module, and boot says what is lost', async () => {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const imports = [ContextPropagationModule.forRoot({ propagators: [request] })];
    const { app, cruncher } = await start({}, { imports });
    closeAfterTest(app);
    expect(await request.run('acme', () => cruncher.context())).toBeUndefined();
    expect(warn.mock.calls).toEqual([[expect.stringContaining('ContextPropagationModule')]]);
    warn.mockRestore();
  });

  it('needs no context that is kept from threads', async () => {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const propagators = [alsPropagator(request, { threads: false })];
    const { app } = await start(
      {},
      { imports: [ContextPropagationModule.forRoot({ propagators })] },
    );
    closeAfterTest(app);
    expect(warn.mock.calls).toEqual([]);
    warn.mockRestore();
  });

  it.each([
    ['plain.module.js', []],
    ['traced.module.js', [[expect.stringContaining('import TelemetryModule')]]],
  ])('needs TelemetryModule only if it starts an SDK: %s', async (entry, warnings) => {
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const { app } = await start(
      { entry: fixture(entry) },
      { imports: [TelemetryModule.forRoot()] },
    );
    closeAfterTest(app);
    expect(warn.mock.calls).toEqual(warnings);
    warn.mockRestore();
  });

  it.each([
    [false as const, []],
    [new ConsoleLogger({ logLevels: ['error'] }), ['error']],
  ])('may inject the pool, and logs no more than the application (%#)', async (logger, levels) => {
    const cpu = threadPool({ entry: fixture('watchful.module.js'), threads: 1 });
    const { app } = await compile({ providers: [Watcher] }, { executors: { cpu } });
    app.useLogger(logger);
    await closeAfterTest(app).init();
    expect(await app.get(Watcher).look()).toEqual({ executor: 'cpu', levels });
  });

  it("serves a lazy module's providers, and fails the load of one that it lacks", async () => {
    class Latecomer {
      @Async('cpu')
      async work() {}
    }
    const cpu = threadPool({ entry: fixture('plain.module.js'), threads: 1 });
    const { app } = await boot({}, { executors: { cpu } });
    const load = (metadata: object) => app.get(LazyModuleLoader).load(() => moduleOf(metadata));
    const lazy = await load({ providers });
    expect(await lazy.get(Cruncher).gross(4)).toMatchObject({ gross: 5, inPool: true });
    await expect(load({ providers: [Latecomer] })).rejects.toThrow(
      'Add Latecomer to its providers',
    );
  });

  it('is booted by the first call if the application was never initialised', async () => {
    const cpu = threadPool({ entry: fixture('plain.module.js'), threads: 1 });
    const { app } = await compile({ providers }, { executors: { cpu } });
    closeAfterTest(app);
    expect(await app.get(Cruncher).echo(1)).toEqual([1]);
  });
});

it('threads leaves one core to the event loop', () => {
  const { concurrency } = threadPool({ entry: 'any.js' });
  expect(concurrency).toBeGreaterThanOrEqual(1);
  expect(concurrency).toBeLessThan(Math.max(availableParallelism(), 2));
});

describe('boot fails for', () => {
  class Stranger {
    @Async('cpu')
    async work() {}
  }
  const twoStores = ContextPropagationModule.forRoot({
    propagators: [new AsyncLocalStorage(), request],
  });

  it.each<[string, object, object, RegExp]>([
    ['no entry', { entry: undefined }, {}, /threadPool needs an entry/],
    ['a class as entry', { entry: Stranger }, {}, /entry must be the path or file: URL/],
    ['a missing file', { entry: '/no/such.js' }, {}, /'cpu'.*such\.js.*no such file/],
    ['a source file', { entry: import.meta.url }, {}, /needs the compiled \.js file/],
    [
      'no default export',
      { entry: fixture('providers.js') },
      {},
      /providers\.js.*export default.*output\.library\.type/,
    ],
    ['a bundle that exports nothing', { entry: fixture('no-library.cjs') }, {}, /library\.type/],
    ['a module that cannot boot', { entry: fixture('broken.module.js') }, {}, /resolve.*Cruncher/],
    ['no threads', { threads: 0 }, {}, /threads must be a whole number of at least 1/],
    ['concurrency', { concurrency: 2 }, {}, /no option 'concurrency'.*threads/],
    ['caller-runs', { rejectionPolicy: 'caller-runs' }, {}, /would block the event loop/],
    [
      'a provider that the entry lacks',
      {},
      { providers: [Stranger] },
      /Stranger\.work.*plain\.module\.js.*Add Stranger to its providers/,
    ],
    [
      'a dynamic module that is registered twice',
      {},
      { imports: regions },
      /Billing is provided twice/,
    ],
    [
      'a dynamic module that the entry alone registers twice',
      { entry: fixture('regions.module.js') },
      { imports: regions.slice(1) },
      /regions\.module\.js.*Billing is provided twice/,
    ],
    [
      'unnamed propagators that would be mixed up',
      { entry: fixture('context.module.js') },
      { imports: [twoStores] },
      /Give both the same list/,
    ],
  ])('%s', async (_, options, metadata, message) => {
    const error = await failureOf(start(options, metadata));
    expect(error).toBeInstanceOf(AsyncConfigurationError);
    expect(error.message).toMatch(message);
  });
});

describe('in a process of its own', () => {
  async function linesOf(main: string, args: string[] = [], env = {}) {
    const options = { env: { ...process.env, ...env }, timeout: 50_000, killSignal: 9 };
    const run = promisify(execFile)(process.execPath, [pathOf(main), ...args], options);
    return (await run).stdout.trim().split('\n').sort();
  }

  it('the whole application may be the entry: no schedule runs in a thread, and each closes', async () => {
    expect(await linesOf('whole-app.main.js')).toEqual([
      'bounced: false',
      ...['init in main', 'init in thread', 'init in thread'],
      ...['shutdown in main', 'shutdown in thread', 'shutdown in thread'],
      'tick in main',
    ]);
  });

  it('neither a busy thread nor a hook that hangs keeps the process from ending', async () => {
    const lines = await linesOf('whole-app.main.js', ['busy'], { HANG: '200ms' });
    expect(lines).toContain('shutdown in main');
  });

  it('a CommonJS application works, and its idle thread does not keep it alive', async () => {
    const [line] = await linesOf('common.main.cjs');
    expect(JSON.parse(line!)).toEqual({ inThread: true, executors: ['default', 'notify'] });
  });
});
