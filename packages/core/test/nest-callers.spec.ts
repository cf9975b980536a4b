import { expect, it } from '@jest/globals';
import { Controller, Injectable, Scope } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { MessagePattern, Server } from '@nestjs/microservices';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { Async, TaskExecutor } from 'nestjs-async';
import { nextTurn } from 'nestjs-async/internal';
import { boot, compile, latch } from '@nestjs-async/test-support';

const SINGLE = { executors: { default: { concurrency: 1 } } };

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
  ['emit', ['start 1', 'end 1', 'start 2', 'end 2']],
  ['emitAsync', ['start 1', 'start 2', 'end 2', 'end 1']],
])('lends a worker to a listener only if the task waits: %s', async (emit, order) => {
  const log: string[] = [];
  @Injectable()
  class Steps {
    constructor(private readonly events: EventEmitter2) {}
    @Async()
    @OnEvent('step')
    async run(step: number) {
      log.push(`start ${step}`);
      if (step === 1) await this.events[emit]('step', 2);
      for (let turn = 0; turn < 5; turn++) await nextTurn();
      log.push(`end ${step}`);
    }
  }
  const imports = [EventEmitterModule.forRoot()];
  const { app, idle } = await boot({ imports, providers: [Steps] }, SINGLE);
  app.get(EventEmitter2).emit('step', 1);
  await idle();

  expect(log).toEqual(order);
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
