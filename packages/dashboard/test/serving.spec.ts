import { describe, expect, it, jest } from '@jest/globals';
import {
  BadRequestException,
  Controller,
  Get,
  Module,
  UnauthorizedException,
} from '@nestjs/common';
import { VersioningType, type MiddlewareConsumer } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import type { Request } from 'express';
import type { FastifyRequest } from 'fastify';
import { DashboardModule } from 'nestjs-async/dashboard';
import { map } from 'rxjs';
import { boot, closeAfterTest, compile } from '@nestjs-async/test-support';
import { ActivityRecorder } from '../src/activity/activity-recorder.js';
import { PLATFORMS, serve } from './serve.js';

/** Loads the page, and all that it links to, as a browser would. */
async function expectPageAt(url: string) {
  const response = await fetch(url);
  expect([response.status, response.headers.get('content-type')]).toEqual([
    200,
    'text/html; charset=utf-8',
  ]);
  const html = await response.text();
  const links = Array.from(html.matchAll(/(?:src|href)="(.+?)"/g), ([, to]) => new URL(to!, url));
  const script = links.find(({ pathname }) => pathname.endsWith('/main.js'))!;
  await Promise.all(
    [...links, new URL('uplot.js', script)].map(async (link) => {
      expect(link.origin).toBe(new URL(url).origin);
      const { headers } = await fetch(link, { method: 'HEAD' });
      expect(headers.get('content-type')).toMatch(/css|javascript|svg/);
    }),
  );
  expect(await (await fetch(new URL('setup', script))).json()).toMatchObject({ title: 'Tasks' });
}

const statusOf = async (url: string, init?: RequestInit) => (await fetch(url, init)).status;

describe.each(PLATFORMS)('the dashboard on %s', (platform) => {
  it('serves the page with and without a trailing slash', async () => {
    const { origin } = await serve({ platform });
    for (const path of ['/tasks', '/tasks/', '/tasks?from=mail']) {
      await expectPageAt(origin + path);
    }
  });

  it.each([
    [' admin/jobs/ ', '', '/admin/jobs'],
    ['/', '', '/'],
    ['/tasks', '/api/', '/api/tasks'],
    ['/tasks', ':tenant', '/acme/tasks/'],
    ['/', 'ops', '/ops'],
  ])('puts the path %j under the prefix %j at %s', async (path, prefix, expected) => {
    const { origin } = await serve({
      platform,
      dashboard: { path },
      prepare: (app) => app.setGlobalPrefix(prefix),
    });
    await expectPageAt(origin + expected);
  });

  it('stays outside a global prefix that excludes it', async () => {
    const { origin } = await serve({
      platform,
      prepare: (app) => app.setGlobalPrefix('api', { exclude: ['tasks'] }),
    });
    await expectPageAt(`${origin}/tasks`);
    expect(await statusOf(`${origin}/api/tasks`)).toBe(404);
  });

  it('takes its path from forRootAsync', async () => {
    const useFactory = async () => ({ path: '/ops', authorize: () => true });
    const imports = [DashboardModule.forRootAsync({ useFactory })];
    await expectPageAt(`${(await serve({ platform, imports, dashboard: false })).origin}/ops`);
  });

  it("is untouched by the application's guards, pipes, interceptors and versions", async () => {
    @Controller('orders')
    class Orders {
      @Get() list() {}
    }
    const { origin } = await serve({
      platform,
      controllers: [Orders],
      prepare: (app) =>
        app
          .enableVersioning({ type: VersioningType.URI, defaultVersion: '1' })
          .useGlobalGuards({ canActivate: () => false })
          .useGlobalPipes({ transform: () => Promise.reject(new BadRequestException()) })
          .useGlobalInterceptors({
            intercept: (_, next) => next.handle().pipe(map((data) => ({ data }))),
          }),
    });
    await expectPageAt(`${origin}/tasks`);
    expect(await statusOf(`${origin}/v1/orders`)).toBe(403);
  });

  it("runs after the application's middleware, and replaces its CSP", async () => {
    @Module({})
    class Session {
      configure(consumer: MiddlewareConsumer) {
        consumer
          .apply((request: Request, response: Request['res'], next: () => void) => {
            request.headers['x-user'] = 'admin';
            response!.setHeader('Content-Security-Policy', 'default-src https:');
            next();
          })
          .forRoutes('{*all}');
      }
    }
    const { origin } = await serve({
      platform,
      imports: [Session],
      dashboard: { authorize: ({ headers }) => headers['x-user'] === 'admin' },
    });
    const { status, headers } = await fetch(`${origin}/tasks/executors`);
    expect(status).toBe(200);
    expect(headers.get('content-security-policy')).toMatch(/^default-src 'none'; [^,]+$/);
    expect(headers.get('cache-control')).toBe('no-store');
  });

  it('lets a browser keep only the files of this version, and never the page', async () => {
    const { origin } = await serve({ platform });
    const cachingOf = async (path: string) =>
      (await fetch(`${origin}/tasks/${path}`)).headers.get('cache-control');
    const [script, query] = /main\.js(\?v=\w+)/.exec(
      await (await fetch(`${origin}/tasks/`)).text(),
    )!;
    expect(await cachingOf(script)).toBe('private, max-age=31536000, immutable');
    for (const path of [query, 'main.js', 'main.js?v=older', `status${query}`]) {
      expect(await cachingOf(path)).toBe('no-store');
    }
  });

  it('lets in only what authorize answers with true, on every route', async () => {
    let answer: () => unknown;
    const { origin } = await serve({
      platform,
      dashboard: { authorize: () => answer() as boolean },
    });
    const paths = ['', '/', '/main.js', '/uplot.css', '/setup', '/status', '/failures'];
    const statuses = () => Promise.all(paths.map((path) => statusOf(`${origin}/tasks${path}`)));
    for (answer of [
      () => false,
      async () => false,
      () => undefined,
      () => 'false',
      () => ({ role: 'guest' }),
      () => Promise.reject(new UnauthorizedException()),
      () => JSON.parse('secret'),
    ]) {
      expect(new Set(await statuses())).toEqual(new Set([403]));
    }
    expect(await (await fetch(`${origin}/tasks`)).text()).not.toContain('secret');
    answer = async () => true;
    expect(await statuses()).toEqual(paths.map(() => 200));
  });

  it('asks for a password if it has a challenge', async () => {
    const challenge = 'Basic realm="tasks"';
    const { origin } = await serve({ platform, dashboard: { challenge, authorize: () => false } });
    const { status, headers } = await fetch(`${origin}/tasks`);
    expect([status, headers.get('www-authenticate')]).toEqual([401, challenge]);
  });

  it('serves nothing but its own files and views', async () => {
    const { origin } = await serve({ platform });
    for (const name of ['locate.cjs', '..%2Fpackage.json', 'constructor']) {
      expect(await statusOf(`${origin}/tasks/${name}`)).toBe(404);
    }
  });

  it('keeps its data from other sites, even if CORS lets them all in', async () => {
    const { origin } = await serve({
      platform,
      prepare: (app) => app.enableCors({ origin: true, credentials: true }),
    });
    const from = (headers: Record<string, string>) =>
      statusOf(`${origin}/tasks/failures`, { headers });
    expect(await from({ origin: 'https://other.example' })).toBe(403);
    expect(await from({ 'sec-fetch-site': 'same-site' })).toBe(403);
    expect(await from({ origin })).toBe(200);
  });
});

it('serves the page on a Fastify that ignores trailing slashes', async () => {
  const adapter = new FastifyAdapter({ routerOptions: { ignoreTrailingSlash: true } });
  await expectPageAt(`${(await serve({ platform: adapter })).origin}/tasks/`);
});

describe('booting the dashboard', () => {
  const bootWith = (options: unknown) =>
    boot({ imports: [DashboardModule.forRoot(options as never)] });
  const authorize = () => true;

  it.each([
    [undefined, /needs the option 'authorize'/],
    [{ path: '/tasks' }, /needs the option 'authorize'/],
    [{ authorize: true }, /DashboardModule.authorize must be a function/],
    [{ authorize, path: '/tasks/*' }, /DashboardModule.path must be a plain path/],
    [{ authorize, challenge: 'Basic\nrealm' }, /DashboardModule.challenge must be one line/],
    [{ authorize, authorise: authorize }, /has no option 'authorise'/],
  ])('fails with the options %p', async (options, message) => {
    await expect(bootWith(options)).rejects.toThrow(message);
  });

  it('fails without forRoot, with two, and without AsyncModule', async () => {
    const dashboard = () => DashboardModule.forRoot({ authorize: () => true });
    await expect(boot({ imports: [DashboardModule] })).rejects.toThrow(/'authorize'/);
    await expect(boot({ imports: [dashboard(), dashboard()] })).rejects.toThrow(/imported twice/);
    await expect(Test.createTestingModule({ imports: [dashboard()] }).compile()).rejects.toThrow(
      /DashboardModule needs AsyncModule/,
    );
  });

  it('records nothing in an application with no HTTP server', async () => {
    const { app, runtime } = await compile({ imports: [DashboardModule.forRoot({ authorize })] });
    const observe = jest.spyOn(runtime.events, 'observe');
    await closeAfterTest(app).init();
    expect(observe).not.toHaveBeenCalledWith(expect.any(ActivityRecorder));
  });

  it("hands authorize the platform's own request", async () => {
    const onExpress = (request: Request) => request.get('x-key') === 'k';
    const onFastify = (request: FastifyRequest) => request.raw.headers['x-key'] === 'k';
    for (const { origin } of [
      await serve({ platform: 'express', dashboard: { authorize: onExpress } }),
      await serve({ platform: 'fastify', dashboard: { authorize: onFastify } }),
    ]) {
      expect(await statusOf(`${origin}/tasks`, { headers: { 'x-key': 'k' } })).toBe(200);
    }
  });
});
