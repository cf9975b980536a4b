import type { Provider } from '@nestjs/common';
import { Retryable } from '../method/decorators.js';
import { unwrap } from '../method/proxy-registry.js';
import { AsyncConfigurationError } from '../options/configuration-error.js';

class Canary {
  @Retryable()
  sing(): void {}
}

/**
 * Proxies depend on our factory running before any provider reads a dependency. Should a version of
 * Nest change that order, boot fails here and calls do not quietly turn synchronous.
 */
export const canaryProviders: Provider[] = [
  { provide: Canary, useValue: new Canary() },
  {
    provide: Symbol('canary check'),
    inject: [Canary],
    useFactory(canary: Canary): void {
      if (unwrap(canary) !== canary) return;
      throw new AsyncConfigurationError(
        'nestjs-async cannot intercept methods on this version of Nest. ' +
          'Upgrade nestjs-async, or go back to a version of Nest that it supports.',
      );
    },
  },
];
