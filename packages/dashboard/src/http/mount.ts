import { Logger, RequestMethod } from '@nestjs/common';
import type { AbstractHttpAdapter, ApplicationConfig } from '@nestjs/core';
import { joinPath, type DashboardRequest } from '../dashboard-options.js';
import type { Dashboard } from './dashboard.js';

type RoutedRequest = DashboardRequest & { params: { resource?: string } };

/** Below the global prefix, unless the application excludes the path from it. */
export function mountPath(config: ApplicationConfig, path: string): string {
  const isExcluded = config
    .getGlobalPrefixOptions()
    .exclude?.some(
      ({ pathRegex, requestMethod }) =>
        [RequestMethod.ALL, RequestMethod.GET].includes(requestMethod) &&
        pathRegex.test(path || '/'),
    );
  return isExcluded ? path : joinPath(config.getGlobalPrefix(), path);
}

/**
 * Routes on the adapter, not a controller: the path may come from `forRootAsync`, and the guards,
 * pipes and interceptors of an API would refuse or rewrite a page. Middleware still runs first.
 */
export function mount(adapter: AbstractHttpAdapter, path: string, dashboard: Dashboard): void {
  const handle = async (request: RoutedRequest, response: unknown): Promise<unknown> => {
    const { status, headers, body } = await dashboard.answer(request, request.params.resource);
    for (const [name, value] of Object.entries(headers)) adapter.setHeader(response, name, value);
    adapter.reply(response, body, status);
    // Fastify takes an async handler's result for the body, unless that is the reply itself.
    return response;
  };
  // The page with a trailing slash matches the first on Express, and the second on Fastify.
  adapter.get(path || '/', handle);
  adapter.get(`${path}/:resource`, handle);
  adapter.post(`${path}/:resource`, handle);
  new Logger('DashboardModule').log(`The dashboard is at ${path || '/'}`);
}
