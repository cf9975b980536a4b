import { once } from 'node:events';
import { Agent, get, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { describe, expect, it } from '@jest/globals';
import { Catch, Controller, Get, Global, Injectable, Module, Res, Sse } from '@nestjs/common';
import { APP_FILTER, BaseExceptionFilter } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { accepted, Async } from 'nestjs-async';
import { nextTurn } from 'nestjs-async/internal';
import { NEVER, startWith } from 'rxjs';
import { closeAfterTest, compile, latch } from '@nestjs-async/test-support';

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
  async function serve(providers = [], options = {}) {
    const { app: module } = await compile(
      { imports: [DatabaseModule], controllers: [Routes], providers: [Mailer, ...providers] },
      { shutdownTimeout: '1h', ...options },
    );
    const app = module.createNestApplication(createAdapter());
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    const send = (path: string) => get(`${url}/${path}`, { agent: new Agent({ keepAlive: true }) });
    const call = async (path: string) => (await once(send(path), 'response'))[0] as IncomingMessage;
    return { app, send, call, routes: app.get(Routes), mailer: app.get(Mailer) };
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

  it('refuses new requests, and lets one in flight submit before the database closes', async () => {
    const { app, call, routes, mailer } = await serve();
    const inFlight = call('slow');
    await routes.arrived.opened;
    const closing = app.close();
    await nextTurn();

    await expect(call('send')).rejects.toThrow('ECONNREFUSED');
    routes.proceed.open();
    expect(await text(await inFlight)).toBe('finished');
    mailer.release.open();
    await closing;
    expect(app.get(Database).rows).toEqual(['sent', 'closed']);
  });

  it('waits for a handler whose client has left', async () => {
    const { app, send, routes, mailer } = await serve();
    const request = send('slow').on('error', () => {});
    await routes.arrived.opened;
    const serverClosed = once(app.getHttpServer(), 'close');
    request.destroy();
    const closing = app.close();
    await serverClosed;
    for (let turn = 0; turn < 20; turn++) await nextTurn();
    routes.proceed.open();
    mailer.release.open();
    await closing;

    expect(app.get(Database).rows).toEqual(['sent', 'closed']);
  });

  it.each(['events', 'own-events'])('is not held up by the open stream /%s', async (path) => {
    const { app, call } = await serve();
    const stream = await call(path);
    const ended = text(stream).catch(() => {});
    await app.close();
    await ended;

    expect(stream.destroyed).toBe(true);
  });
});
