import { Logger } from '@nestjs/common';
import type { AbstractHttpAdapter, ApplicationConfig } from '@nestjs/core';
import { globalPrefixFor } from 'nestjs-async/internal';
import { joinPath, type DashboardRequest } from '../dashboard-options.js';
import type { Route } from './routes.js';

interface FastifyRouter {
  hasRoute(route: { method: string; url: string }): boolean;
}

/** Below the global prefix, unless the application excludes the path from it. */
export function mountPath(config: ApplicationConfig, path: string): string {
  return joinPath(globalPrefixFor(config, path), path);
}

/**
 * Routes on the adapter, not a controller: the path may come from `forRootAsync`, and the guards,
 * pipes and interceptors of an API would refuse or rewrite a page. Middleware still runs first.
 */
export function mount(adapter: AbstractHttpAdapter, path: string, routes: Route[]): void {
  for (const route of routes) {
    const url = path + route.path || '/';
    // With `ignoreTrailingSlash`, Fastify takes the page's two addresses for one, declared twice.
    const isTaken =
      route.path === '/' &&
      adapter.getType() === 'fastify' &&
      adapter.getInstance<FastifyRouter>().hasRoute({ method: 'GET', url });
    if (isTaken) continue;
    adapter[route.method](url, async (request: DashboardRequest, response: unknown) => {
      const { status, headers, body } = await route.answer(request);
      for (const [name, value] of Object.entries(headers)) adapter.setHeader(response, name, value);
      adapter.reply(response, body, status);
      // Fastify takes an async handler's result for the body, unless that is the reply itself.
      return response;
    });
  }
  new Logger('DashboardModule').log(`The dashboard is at ${path || '/'}`);
}
