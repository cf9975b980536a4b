import { describe, expect, it, jest } from '@jest/globals';
import { Controller, forwardRef, Get, Inject, Injectable, Module, Scope } from '@nestjs/common';
import { LazyModuleLoader, ModuleRef, NestFactory } from '@nestjs/core';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { Test } from '@nestjs/testing';
import { Async, AsyncModule, currentTask, Retryable, TaskExecutor } from 'nestjs-async';
import request from 'supertest';
import { boot, closeAfterTest, compile, latch } from '@nestjs-async/test-support';

const where = () => currentTask()?.executor ?? 'inline';

@Injectable()
class Mailer {
  #sent = 0;
  readonly viaArrow = () => this.send();

  @Async()
  async send() {
    this.#sent++;
    return where();
  }

  viaMethod() {
    return this.send();
  }

  get viaGetter() {
    return this.send();
  }

  get sent() {
    return this.#sent;
  }

  set sent(count) {
    this.#sent = count;
  }

  chain() {
    return this;
  }
}

@Injectable()
class Consumer {
  constructor(readonly mailer: Mailer) {}
}

describe('what is intercepted', () => {
  it('is an injected reference, and neither a self-call nor a new instance', async () => {
    const { app } = await boot({ providers: [Consumer, Mailer] });
    const { mailer } = app.get(Consumer);

    expect(await mailer.send()).toBe('default');
    expect(await mailer.chain().send()).toBe('default');
    expect(await mailer.viaMethod()).toBe('inline');
    expect(await mailer.viaGetter).toBe('inline');
    expect(await mailer.viaArrow()).toBe('inline');
    expect(await new Mailer().send()).toBe('inline');
  });

  it('includes a detached method, and one that the constructor has bound', async () => {
    @Injectable()
    class Bound extends Mailer {
      constructor() {
        super();
        this.send = this.send.bind(this);
      }
    }
    const { app } = await boot({ providers: [Mailer, Bound] });
    const { send } = app.get(Mailer);

    expect(await send()).toBe('default');
    expect(await app.get(Bound).send()).toBe('default');
    expect(await app.get(Bound).viaMethod()).toBe('inline');
  });

  it('keeps #private members, instanceof, identity and the prototype', async () => {
    const before = Object.getOwnPropertyDescriptors(Mailer.prototype);
    const { app } = await boot({ providers: [Consumer, Mailer] });
    const mailer = app.get(Mailer);
    mailer.sent = 4;
    await mailer.send();

    expect(mailer.sent).toBe(5);
    expect(mailer).toBeInstanceOf(Mailer);
    expect(mailer.constructor).toBe(Mailer);
    expect(mailer.send).toBe(mailer.send);
    expect(mailer.send.name).toBe('send');
    expect(app.get(Consumer).mailer === mailer).toBe(true);
    expect(Object.getOwnPropertyDescriptors(Mailer.prototype)).toEqual(before);
  });

  it('follows inheritance, where a repeated decorator replaces the inherited one', async () => {
    class Heir extends Mailer {
      override async send() {
        return `heir on ${await super.send()}`;
      }
    }
    class Rebel extends Mailer {
      @Async('other')
      override async send() {
        return where();
      }
    }
    const { app } = await boot({ providers: [Heir, Rebel] }, { executors: { other: {} } });

    expect(await app.get(Heir).send()).toBe('heir on default');
    expect(await app.get(Rebel).send()).toBe('other');
  });

  it('is every method of a class with @Async, but not its lifecycle hooks', async () => {
    @Async('other')
    class Everything {
      initialisedOn = '';
      onModuleInit() {
        this.initialisedOn = where();
      }
      async plain() {
        return where();
      }
      @Async()
      async own() {
        return where();
      }
    }
    const { app } = await boot({ providers: [Everything] }, { executors: { other: {} } });
    const everything = app.get(Everything);

    expect(everything.initialisedOn).toBe('inline');
    expect([await everything.plain(), await everything.own()]).toEqual(['other', 'default']);
  });

  it('is kept apart for two applications that share one value', async () => {
    const providers = [{ provide: Mailer, useValue: new Mailer() }];
    const [first, second] = [await boot({ providers }), await boot({ providers })];
    const plain = await Test.createTestingModule({ providers }).compile();
    await first.app.get(Mailer).send();

    expect(first.runtime.executors.find('default')!.stats().completed).toBe(1);
    expect(second.runtime.executors.find('default')!.stats().completed).toBe(0);
    expect(await plain.get(Mailer).send()).toBe('inline');
  });
});

describe('kinds of provider', () => {
  it.each([
    ['useClass', { useClass: Mailer }],
    ['useValue', { useValue: new Mailer() }],
    ['useValue with a promise', { useValue: Promise.resolve(new Mailer()) }],
    ['useFactory', { useFactory: () => new Mailer() }],
    ['an async useFactory', { useFactory: async () => new Mailer() }],
    ['useExisting', { useExisting: 'original' }],
    ['a factory that passes a proxy on', { useFactory: (it) => it, inject: ['original'] }],
  ])('intercepts %s, once', async (_, provider) => {
    const { app, runtime } = await boot({
      providers: [
        Consumer,
        { provide: 'original', useClass: Mailer },
        { provide: Mailer, ...provider },
      ],
    });

    expect(await app.get(Consumer).mailer.send()).toBe('default');
    expect(runtime.executors.find('default')!.stats().completed).toBe(1);
  });

  it.each([
    ['request', Scope.REQUEST],
    ['transient', Scope.TRANSIENT],
  ])('intercepts %s scope', async (_, scope) => {
    const { app } = await boot({
      providers: [
        Consumer,
        { provide: Mailer, useClass: Mailer, scope },
        { provide: 'made', useFactory: () => new Mailer(), scope },
      ],
    });
    const [first, second] = [await app.resolve(Mailer), await app.resolve(Mailer)];

    expect(await first.send()).toBe('default');
    expect([first.sent, second.sent]).toEqual([1, 0]);
    expect(await (await app.resolve(Consumer)).mailer.send()).toBe('default');
    expect(await (await app.resolve('made')).send()).toBe('default');
  });

  it('intercepts both sides of a forwardRef', async () => {
    class Left {
      constructor(@Inject(forwardRef(() => Right)) readonly right) {}
      @Async()
      async work() {
        return where();
      }
    }
    class Right {
      constructor(@Inject(forwardRef(() => Left)) readonly left) {}
      @Async()
      async work() {
        return where();
      }
    }
    const { app } = await boot({ providers: [Left, Right] });

    expect(await app.get(Left).right.work()).toBe('default');
    expect(await app.get(Right).left.work()).toBe('default');
  });

  it('intercepts lazy modules and ModuleRef.create', async () => {
    @Module({ providers: [Consumer, Mailer] })
    class Lazy {}
    const { app } = await boot();
    const lazy = await app.get(LazyModuleLoader).load(() => Lazy);

    expect(await lazy.get(Consumer).mailer.send()).toBe('default');
    expect(await (await lazy.create(Mailer)).send()).toBe('default');
    expect(await (await app.get(ModuleRef).create(Mailer)).send()).toBe('default');
  });

  it.each([Scope.DEFAULT, Scope.REQUEST])('intercepts a controller in scope %s', async (scope) => {
    @Controller({ scope })
    class Routes {
      @Async()
      @Get()
      async handle() {
        return where();
      }
    }
    const { app } = await compile({ controllers: [Routes] });
    const http = await closeAfterTest(app.createNestApplication()).init();

    await request(http.getHttpServer()).get('/').expect(200, 'default');
  });
});

describe('calls during boot', () => {
  it('run on the executor, even before forRootAsync has its options', async () => {
    const called = latch();
    @Injectable()
    class Early {
      readonly calls: Promise<string>[];
      constructor(private readonly mailer: Mailer) {
        this.calls = [mailer.send()];
        called.open();
      }
      async onModuleInit() {
        this.calls.push(this.mailer.send());
        await Promise.all(this.calls);
      }
    }
    const app = await Test.createTestingModule({
      imports: [AsyncModule.forRootAsync({ useFactory: () => called.opened.then(() => ({})) })],
      providers: [Early, Mailer],
    }).compile();
    await closeAfterTest(app).init();

    expect(await Promise.all(app.get(Early).calls)).toEqual(['default', 'default']);
  });
});

describe("under Nest's instrument option", () => {
  class Open {
    @Async()
    async send() {
      return where();
    }
    viaMethod() {
      return this.send();
    }
  }

  // As @nestjs/observe does, it is the `this` of each method, unless the class has #private members.
  it.each([
    [Open, 'itself'],
    [Mailer, 'the instance'],
  ])('intercepts %p once behind a proxy that passes on %s', async (type, self) => {
    const traced: PropertyKey[] = [];
    const tracing: ProxyHandler<object> = {
      get(target, key, receiver) {
        if (key !== 'send' && key !== 'viaMethod') return target[key];
        return () => (traced.push(key), target[key].call(self === 'itself' ? receiver : target));
      },
    };
    const instanceDecorator = (it) => (it instanceof type ? new Proxy(it, tracing) : it);
    @Module({ imports: [AsyncModule.forRoot()], providers: [type] })
    class App {}
    const options = { logger: false as const, instrument: { instanceDecorator } };
    const app = closeAfterTest(await NestFactory.createApplicationContext(App, options));

    expect(await app.get(type).send()).toBe('default');
    expect(traced).toEqual(['send']);
    expect(await app.get(type).viaMethod()).toBe('inline');
    expect(app.get(TaskExecutor).stats().completed).toBe(1);
  });
});

describe('in tests', () => {
  it('intercepts an overriding class, and leaves a mock alone', async () => {
    class Fake extends Mailer {}
    const builder = () =>
      Test.createTestingModule({
        imports: [AsyncModule.forRoot()],
        providers: [Consumer, Mailer],
      }).overrideProvider(Mailer);
    const mock = { send: jest.fn() };
    const faked = closeAfterTest(await builder().useClass(Fake).compile());
    const mocked = closeAfterTest(await builder().useValue(mock).compile());

    expect(faked.get(Consumer).mailer).toBeInstanceOf(Fake);
    expect(await faked.get(Consumer).mailer.send()).toBe('default');
    expect(mocked.get(Consumer).mailer).toBe(mock);
  });

  it('lets jest.spyOn watch, replace and restore a method', async () => {
    const { app } = await boot({ providers: [Mailer] });
    const mailer = app.get(Mailer);
    const spy = jest.spyOn(mailer, 'send');

    expect([await mailer.send(), await mailer.viaMethod()]).toEqual(['default', 'inline']);
    expect(mailer.send).toHaveBeenCalledTimes(2);
    spy.mockResolvedValue('mocked');
    expect(await mailer.send()).toBe('mocked');
    spy.mockRestore();
    expect(await mailer.send()).toBe('default');
  });

  it('works with a spy that takes the method from its descriptor, as in Vitest', async () => {
    const mailer = (await boot({ providers: [Mailer] })).app.get(Mailer);
    const descriptor = Object.getOwnPropertyDescriptor(mailer, 'send')!;
    const spy = jest.fn(descriptor.value);
    Object.defineProperty(mailer, 'send', { ...descriptor, value: spy });

    expect([await mailer.send(), await mailer.viaMethod()]).toEqual(['default', 'inline']);
    expect(spy).toHaveBeenCalledTimes(2);
    expect(Object.keys(mailer)).toEqual(['viaArrow']);
  });

  it('runs a spy on the prototype inside the task', async () => {
    const { app } = await boot({ providers: [Mailer] });
    await app.get(Mailer).send();
    const spy = jest.spyOn(Mailer.prototype, 'send').mockImplementation(async () => `${where()}!`);

    expect(await app.get(Mailer).send()).toBe('default!');
    spy.mockRestore();
  });
});

describe("beside other libraries' decorators, in either order", () => {
  it('runs @OnEvent and @Cron methods as tasks', async () => {
    const seen: string[] = [];
    class Handlers {
      @Async()
      @OnEvent('ping')
      above() {
        seen.push(where());
      }
      @OnEvent('ping')
      @Async()
      below() {
        seen.push(where());
      }
      @Async()
      @Cron('0 0 1 1 *', { name: 'above', disabled: true })
      cronAbove() {
        seen.push(where());
      }
      @Cron('0 0 1 1 *', { name: 'below', disabled: true })
      @Async()
      cronBelow() {
        seen.push(where());
      }
    }
    const { app, idle } = await boot({
      imports: [EventEmitterModule.forRoot(), ScheduleModule.forRoot()],
      providers: [Handlers],
    });
    app.get(EventEmitter2).emit('ping');
    for (const job of app.get(SchedulerRegistry).getCronJobs().values()) await job.fireOnTick();
    await idle();

    expect(seen).toEqual(['default', 'default', 'default', 'default']);
  });

  it('runs a wrapping decorator once for each attempt, inside the task', async () => {
    const entered: string[] = [];
    const Wrapping = (_prototype, _key, descriptor) => {
      const original = descriptor.value;
      descriptor.value = function (...args) {
        entered.push(`${where()} ${currentTask()?.attempt}`);
        return original.apply(this, args);
      };
    };
    class Both {
      @Wrapping
      @Retryable({ maxAttempts: 2, backoff: 0 })
      @Async()
      async outside() {
        throw new Error('no');
      }
      @Async()
      @Retryable({ maxAttempts: 2, backoff: 0 })
      @Wrapping
      async inside() {
        throw new Error('no');
      }
    }
    const { app } = await boot({ providers: [Both] });
    await expect(app.get(Both).outside()).rejects.toThrow('no');
    await expect(app.get(Both).inside()).rejects.toThrow('no');

    expect(entered).toEqual(['default 1', 'default 2', 'default 1', 'default 2']);
  });
});
