import type { INestApplicationContext } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { AsyncConfigurationError } from 'nestjs-async';
import type {} from 'nestjs-async/durable';
import type { OfferMap } from 'nestjs-async/extension';
import type { Runtime } from 'nestjs-async/internal';
import { ASYNC_RUNTIME } from 'nestjs-async/internal';

/** An application of any kind, or a `TestingModule`. */
export type TestApplication = Pick<INestApplicationContext, 'get'>;

export function runtimeOf(app: TestApplication, helper: string): Runtime {
  const runtime = find<Runtime>(app, ASYNC_RUNTIME);
  if (runtime) return runtime;
  throw missingModule(helper, 'AsyncModule');
}

export function durableOf(app: TestApplication, helper: string): OfferMap['durable'] {
  const durable = runtimeOf(app, helper).offers.find('durable');
  if (durable) return durable;
  throw missingModule(helper, 'DurableModule');
}

function missingModule(helper: string, module: string): Error {
  return new AsyncConfigurationError(
    `${helper}() needs ${module}. Add ${module}.forRoot() to the imports of the application under test.`,
  );
}

function find<Provider>(app: TestApplication, token: symbol): Provider | undefined {
  // An application from NestFactory ends the process if its own `get` is given an unknown token.
  const moduleRef = app.get(ModuleRef);
  try {
    return moduleRef.get<Provider>(token, { strict: false });
  } catch {
    return undefined;
  }
}
