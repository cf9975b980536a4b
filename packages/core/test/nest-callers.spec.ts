import { expect, it } from '@jest/globals';
import { Controller, Injectable, Scope } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { MessagePattern, Server } from '@nestjs/microservices';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { Async, Retryable, TaskExecutor } from 'nestjs-async';
import { nextTurn } from 'nestjs-async/internal';
import { boot, compile, latch } from '@nestjs-async/test-support';

it.each([
  [Scope.DEFAULT, true],
  [Scope.DEFAULT, false],
  [Scope.REQUEST, true],
])('reports a listener in scope %s, with suppressErrors %s', async (scope, suppressErrors) => {
  @Injectable({ scope })
  class Listener {
    @Async()
    @OnEvent('ping', { suppressErrors })
    async hear() {
      throw new Error('deaf');
    }
  }
  const imports = [EventEmitterModule.forRoot()];
  const { app, uncaught, idle } = await boot({ imports, providers: [Listener] });
  app.get(EventEmitter2).emit('ping', {});
  await nextTurn();
  await idle();

  expect(uncaught).toMatchObject([{ task: { name: 'Listener.hear' } }]);
});

it('reports a @Cron method, but gives a direct caller its error', async () => {
  class Nightly {
    @Async()
    @Cron('0 0 1 1 *', { name: 'nightly', disabled: true })
    async run() {
      throw new Error('asleep');
    }
  }
  const imports = [ScheduleModule.forRoot()];
  const { app, uncaught, idle } = await boot({ imports, providers: [Nightly] });
  await app.get(SchedulerRegistry).getCronJob('nightly').fireOnTick();
  await expect(app.get(Nightly).run()).rejects.toThrow('asleep');
  await idle();

  expect(uncaught).toMatchObject([{ task: { name: 'Nightly.run' } }]);
});

it.each([
  [Scope.DEFAULT, {}],
  [Scope.DEFAULT, { promisify: true }],
  [Scope.REQUEST, {}],
  [Scope.REQUEST, { async: true }],
])('rejects emitAsync for a listener in scope %s with %j', async (scope, options) => {
  @Injectable({ scope })
  class Listener {
    @Retryable({ backoff: 0 })
    @OnEvent('ping', { suppressErrors: false, ...options })
    async hear() {
      throw new Error('deaf');
    }
  }
  const imports = [EventEmitterModule.forRoot()];
  const { app, uncaught, idle } = await boot({ imports, providers: [Listener] });

  await expect(app.get(EventEmitter2).emitAsync('ping', {})).rejects.toThrow('deaf');
  await idle();
  expect(uncaught).toEqual([]);
});

it('gives the error of a listener to whoever awaits it, and reports it otherwise', async () => {
  @Injectable()
  class Listener {
    constructor(private readonly events: EventEmitter2) {}
    @OnEvent('relay') relay() {
      this.events.emit('ping');
    }
    @Async()
    @OnEvent('ping')
    @OnEvent('later', { async: true })
    async hear() {
      throw new Error('deaf');
    }
  }
  const imports = [EventEmitterModule.forRoot()];
  const { app, uncaught, idle } = await boot({ imports, providers: [Listener] });
  const listener = app.get(Listener);

  await expect(listener.hear.call(listener)).rejects.toThrow('deaf');
  await app.get(EventEmitter2).emitAsync('relay');
  await app.get(EventEmitter2).emitAsync('later');
  await nextTurn();
  await idle();
  expect(uncaught).toHaveLength(2);
});

it.each([
  ['emit', 2],
  ['emitAsync', 4],
])('lends a worker to a listener only if the task waits: %s', async (emit, mostAtOnce) => {
  const counts: number[] = [];
  @Injectable()
  class Steps {
    constructor(
      private readonly events: EventEmitter2,
      private readonly executor: TaskExecutor,
    ) {}
    @Async()
    @OnEvent('step')
    async run(step: number) {
      if (step === 1) await this.events[emit]('step', 2);
      for (let turn = 0; turn < 5; turn++) await nextTurn();
      counts.push(this.executor.stats().active);
    }
  }
  const imports = [EventEmitterModule.forRoot()];
  const executors = { default: { concurrency: 2 } };
  const { app, idle } = await boot({ imports, providers: [Steps] }, { executors });
  app.get(EventEmitter2).emit('step', 1);
  app.get(EventEmitter2).emit('step', 1);
  await idle();

  expect(Math.max(...counts)).toBe(mostAtOnce);
});

it('waits at shutdown for a handler of a connected microservice', async () => {
  const log: string[] = [];
  const proceed = latch();
  @Controller()
  class Messages {
    constructor(private readonly executor: TaskExecutor) {}
    @MessagePattern('ping')
    async handle() {
      await proceed.opened;
      void this.executor.submit(() => log.push('task'));
    }
    onModuleDestroy() {
      log.push('closed');
    }
  }
  class InMemory extends Server {
    listen = (ready) => ready();
    close() {}
    on() {}
    unwrap = () => undefined as never;
  }
  const app = (await compile({ controllers: [Messages] })).app.createNestApplication();
  const strategy = new InMemory();
  app.connectMicroservice({ strategy });
  await app.init();
  void strategy.getHandlerByPattern('ping')!({});
  const closing = app.close();
  for (let turn = 0; turn < 20; turn++) await nextTurn();
  proceed.open();
  await closing;

  expect(log).toEqual(['task', 'closed']);
});
