import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it } from '@jest/globals';
import { Async, Recover, Retryable, TaskExecutor } from 'nestjs-async';
import {
  alsPropagator,
  ContextPropagationModule,
  type AlsPropagatorOptions,
  type Propagator,
} from 'nestjs-async/context';
import type { ContextDestination } from 'nestjs-async/extension';
import { nextTurn } from 'nestjs-async/internal';
import { boot } from '@nestjs-async/test-support';

const listed = new AsyncLocalStorage<unknown>();
const unlisted = new AsyncLocalStorage<unknown>();
const propagating = (...propagators: (AsyncLocalStorage<unknown> | Propagator)[]) =>
  ContextPropagationModule.forRoot({ propagators });

async function bootOneWorker() {
  const executors = { default: { concurrency: 1 } };
  return (await boot({ imports: [propagating(listed)] }, { executors })).app.get(TaskExecutor);
}

it("gives each of 100 queued tasks its own caller's value, and nothing unlisted", async () => {
  const executor = await bootOneWorker();
  const look = () => nextTurn().then(() => [listed.getStore(), unlisted.getStore()]);
  const ids = Array.from({ length: 100 }, (_, id) => id);
  const tasks = ids.map((id) =>
    listed.run(id, () => unlisted.run(id, () => executor.submit(look))),
  );
  expect(await Promise.all(tasks)).toEqual(ids.map((id) => [id, undefined]));
});

it("leaves nothing behind for the worker's next task", async () => {
  const executor = await bootOneWorker();
  const pollute = () => [listed, unlisted].forEach((storage) => storage.enterWith('left'));
  void listed.run('first', () => executor.submit(pollute));
  void executor.submit(pollute);
  const seen = await executor.submit(() => [listed.getStore(), unlisted.getStore()]);
  expect(seen).toEqual([undefined, undefined]);
});

it('reaches retries, @Recover and onUncaughtError', async () => {
  const seen: string[] = [];
  const note = (place: string) => seen.push(`${place} ${listed.getStore()}`);
  class Mailer {
    @Async()
    @Retryable({ maxAttempts: 2, backoff: { delay: 1 } })
    async send() {
      note('attempt');
      throw new RangeError('down');
    }

    @Recover(RangeError)
    async keep(error: RangeError) {
      note('recover');
      throw error;
    }
  }
  const { app, idle } = await boot(
    { imports: [propagating(listed)], providers: [Mailer] },
    { onUncaughtError: () => note('uncaught') },
  );
  listed.run('r1', () => void app.get(Mailer).send());
  await idle();
  expect(seen).toEqual(['attempt r1', 'attempt r1', 'recover r1', 'uncaught r1']);
});

it('adds up several imports, and sets up a propagator once', async () => {
  let setUps = 0;
  const custom: Propagator<string> = {
    setUp: () => nextTurn().then(() => void setUps++),
    capture: () => `after ${setUps} set-up`,
    restore: (value, run) => unlisted.run(value, run),
  };
  const later = ContextPropagationModule.forRootAsync({
    useFactory: async () => ({ propagators: [listed, custom] }),
  });
  const { app, runtime } = await boot({ imports: [propagating(custom), later] });
  const look = () => [listed.getStore(), unlisted.getStore()];
  const seen = await listed.run('r1', () => app.get(TaskExecutor).submit(look));
  expect(seen).toEqual(['r1', 'after 1 set-up']);
  expect(runtime.contexts.capture()).toHaveLength(2);
});

it.each([
  [{ propagators: [listed, alsPropagator] }, /propagators\[1\] must be an AsyncLocalStorage/],
  [{ propagators: [undefined] }, /propagators\[0\] must be an AsyncLocalStorage/],
  [{}, /propagators must be a list/],
])('refuses wrong options at boot (%#)', async (options, message) => {
  const imports = [ContextPropagationModule.forRoot(options as never)];
  await expect(boot({ imports })).rejects.toThrow(message);
});

describe('leaving the thread', () => {
  const fields = { id: 'r1', token: 'secret' };
  const map = new Map(Object.entries(fields));

  it.each<[ContextDestination, AlsPropagatorOptions, unknown, unknown]>([
    ['thread', {}, fields, fields],
    ['thread', { threads: false }, fields, undefined],
    ['storage', {}, fields, undefined],
    ['storage', { name: 'n', persist: ['id', 'absent'] }, fields, { id: 'r1' }],
    ['storage', { name: 'n', persist: ['id', 'absent'] }, map, new Map([['id', 'r1']])],
    ['storage', { name: 'n', persist: true }, 'r1', 'r1'],
  ])('for %s with %j (%#)', async (destination, options, value, expected) => {
    const { runtime } = await boot({ imports: [propagating(alsPropagator(listed, options))] });
    const { contexts } = runtime;
    const sent = listed.run(value, () => contexts.serialize(contexts.capture(), destination));
    expect(contexts.run(contexts.deserialize(sent), () => listed.getStore())).toEqual(expected);
  });

  it('needs a name for what is stored', () => {
    expect(() => alsPropagator(listed, { persist: ['id'] })).toThrow("no 'name'");
  });
});
