import { once } from 'node:events';
import { Agent, get, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as pause } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { Catch, Controller, Get, Global, Injectable, Module, Res, Sse } from '@nestjs/common';
import { APP_FILTER, APP_GUARD, BaseExceptionFilter } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { accepted, Async, TaskExecutor } from 'nestjs-async';
import { nextTurn } from 'nestjs-async/internal';
import { interval, map, NEVER, startWith } from 'rxjs';
import { closeAfterTest, compile, latch, until } from '@nestjs-async/test-support';

@Injectable()
class Database {
  readonly rows: string[] = [];
  onModuleDestroy() {
    this.rows.push('closed');
  }
}

@Global()
@Module({ providers: [Database], exports: [Database] })
class DatabaseModule {}

@Injectable()
class Mailer {
  readonly release = latch();
  constructor(private readonly database: Database) {}

  @Async()
  async send() {
    await this.release.opened;
    this.database.rows.push('sent');
  }
}

@Controller()
class Routes {
  readonly arrived = latch();
  readonly proceed = latch();
  readonly polled = latch();
  constructor(private readonly mailer: Mailer) {}

  @Get('send')
  send() {
    return accepted(this.mailer.send());
  }

  @Get('slow')
  async slow() {
    this.arrived.open();
    await this.proceed.opened;
    void this.mailer.send();
    return 'finished';
  }

  @Sse('events')
  events() {
    return NEVER.pipe(startWith({ data: 'hello' }));
  }

  @Sse('ticks')
  ticks() {
    return interval(20).pipe(map((data) => ({ data: String(data) })));
  }

  @Get('poll')
  poll(@Res() _response) {
    this.polled.open();
  }

  @Get('own-events')
  ownEvents(@Res() response) {
    (response.raw ?? response).writeHead(200, { 'Content-Type': 'text/event-stream' }).write('\n');
  }
}

@Catch()
class CatchAll extends BaseExceptionFilter {}

describe.each([
  ['Express', () => new ExpressAdapter()],
  ['Fastify', () => new FastifyAdapter()],
])('on %s', (_, createAdapter) => {
  async function serve(providers = [], options = {}, middleware?) {
    const { app: module, runtime } = await compile(
      { imports: [DatabaseModule], controllers: [Routes], providers: [Mailer, ...providers] },
      { shutdownTimeout: '1h', ...options },
    );
    const app = module.createNestApplication(createAdapter());
    if (middleware) app.use(middleware);
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    const send = (path: string) => get(`${url}/${path}`, { agent: new Agent({ keepAlive: true }) });
    const call = async (path: string) => (await once(send(path), 'response'))[0] as IncomingMessage;
    return { app, runtime, send, call, routes: app.get(Routes), mailer: app.get(Mailer) };
  }

  it.each([
    ['by default', []],
    ["behind the application's own filter", [{ provide: APP_FILTER, useClass: CatchAll }]],
  ])('answers a rejection with 503 and Retry-After %s', async (_, providers) => {
    const executors = { default: { concurrency: 1, queueCapacity: 0 } };
    const { app, call, mailer } = await serve(providers as never, { executors });
    closeAfterTest(app);
    const [first, second] = [await call('send'), await call('send')];
    mailer.release.open();

    expect([first.statusCode, second.statusCode]).toEqual([200, 503]);
    expect(second.headers['retry-after']).toBe('1');
    expect(await text(second)).not.toContain('Mailer');
  });

  it('serves requests during the drain, and runs their tasks before the database closes', async () => {
    const { app, call, routes, mailer } = await serve();
    const inFlight = call('slow');
    await routes.arrived.opened;
    const closing = app.close();

    expect((await call('send')).statusCode).toBe(200);
    routes.proceed.open();
    expect(await text(await inFlight)).toBe('finished');
    mailer.release.open();
    await closing;
    expect(app.get(Database).rows).toEqual(['sent', 'sent', 'closed']);
  });

  /** Shutdown has drained its first task, and waits for that of a request that came meanwhile. */
  async function holdRequest(providers = []) {
    const served = await serve(providers);
    const { app, call, runtime } = served;
    const first = latch();
    const firstTask = app.get(TaskExecutor).submit(() => first.opened);
    const closing = app.close();
    await until(() => runtime.lifecycle.isShuttingDown);
    await call('send');
    first.open();
    await firstTask;
    await until(() => runtime.lifecycle.requests.httpGate.pass() !== undefined);
    const arrived = once(app.getHttpServer(), 'request');
    const held = call('send');
    await arrived;
    await nextTurn();
    return { ...served, held, closing };
  }

  it('refuses a request that only the drain let in, once the server closes', async () => {
    const { app, mailer, held, closing } = await holdRequest();
    mailer.release.open();
    await closing;

    expect([(await held).statusCode, (await held).headers['retry-after']]).toEqual([503, '1']);
    expect(app.get(Database).rows).toEqual(['sent', 'closed']);
  });

  it('serves that request if a hook keeps the application up', async () => {
    const served = latch();
    const slowHook = { provide: 'hook', useValue: { onModuleDestroy: () => served.opened } };
    const { mailer, held, closing } = await holdRequest([slowHook] as never);
    mailer.release.open();

    expect((await held).statusCode).toBe(200);
    served.open();
    await closing;
  });

  it('waits for a handler whose client has left', async () => {
    const { app, send, routes, mailer } = await serve();
    const arrived = once(app.getHttpServer(), 'request');
    const request = send('slow').on('error', () => {});
    const [, response] = await arrived;
    await routes.arrived.opened;
    request.destroy();
    await once(response, 'close');
    const closing = app.close();
    for (let turn = 0; turn < 20; turn++) await nextTurn();
    routes.proceed.open();
    mailer.release.open();
    await closing;

    expect(app.get(Database).rows).toEqual(['sent', 'closed']);
  });

  it.each([
    ['middleware', 'stays'],
    ['a guard', 'stays'],
    ['a guard', 'has left'],
  ])('waits for a GET that is slow in %s, whose client %s', async (place, client) => {
    const [entered, pass] = [latch(), latch()];
    const hold = () => (entered.open(), pass.opened.then(() => true));
    const { app, send, mailer } =
      place === 'middleware'
        ? await serve([], {}, (_request, _response, next) => void hold().then(() => next()))
        : await serve([{ provide: APP_GUARD, useValue: { canActivate: hold } }] as never);
    mailer.release.open();
    const request = send('send').on('error', () => {});
    await entered.opened;
    if (client === 'has left') request.destroy();
    const closing = app.close();
    // The drain reads the real clock, and this is its chance to give up too early.
    await pause(500);
    pass.open();
    await closing;

    expect(app.get(Database).rows).toEqual(['sent', 'closed']);
  });

  it('ends quiet streams and long polls, but lets a slow handler answer', async () => {
    const { app, call, routes, mailer } = await serve();
    const streams = [await call('events'), await call('own-events')];
    const poll = call('poll').catch((error) => error.code);
    const slow = call('slow');
    await Promise.all([routes.arrived.opened, routes.polled.opened]);
    const closing = app.close();

    for (const stream of streams) await expect(text(stream)).rejects.toThrow('aborted');
    expect(await poll).toBe('ECONNRESET');
    mailer.release.open();
    routes.proceed.open();
    expect(await text(await slow)).toBe('finished');
    await closing;
  });

  it('ends a stream that goes on sending when the timeout runs out', async () => {
    const { app, call } = await serve([], { shutdownTimeout: 200 });
    const ended = text(await call('ticks')).catch((error) => error.message);
    await app.close();

    expect(await ended).toBe('aborted');
  });
});
