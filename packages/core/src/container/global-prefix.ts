import { RequestMethod } from '@nestjs/common';
import type { ApplicationConfig } from '@nestjs/core';

/** What Nest would put before a GET route: the global prefix, unless the path is excluded from it. */
export function globalPrefixFor(config: ApplicationConfig, path: string): string {
  const isExcluded = config
    .getGlobalPrefixOptions()
    .exclude?.some(
      ({ pathRegex, requestMethod }) =>
        [RequestMethod.ALL, RequestMethod.GET].includes(requestMethod) &&
        pathRegex.test(path || '/'),
    );
  return isExcluded ? '' : config.getGlobalPrefix();
}
