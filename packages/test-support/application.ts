import { afterEach } from '@jest/globals';
import type { INestApplicationContext, ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { AsyncModule, type AsyncModuleOptions, type TaskInfo } from 'nestjs-async';
import { AsyncRuntime } from 'nestjs-async/extension';

const open: Pick<INestApplicationContext, 'close'>[] = [];

afterEach(async () => {
  for (const app of open.splice(0).reverse()) await app.close();
});

/** Closes the application when the test ends. */
export function closeAfterTest<App extends Pick<INestApplicationContext, 'close'>>(app: App): App {
  open.push(app);
  return app;
}

/** Builds an application around `AsyncModule.forRoot(options)` that records its uncaught errors. */
export async function compile(metadata: ModuleMetadata = {}, options: AsyncModuleOptions = {}) {
  const uncaught: { error: unknown; task: TaskInfo }[] = [];
  const root = AsyncModule.forRoot({
    onUncaughtError: (error, task) => void uncaught.push({ error, task }),
    shutdownTimeout: '5s',
    ...options,
  });
  const app = await Test.createTestingModule({
    ...metadata,
    imports: [root, ...(metadata.imports ?? [])],
  }).compile();
  app.useLogger(false);
  const runtime = app.get(AsyncRuntime);
  return { app, uncaught, runtime, idle: () => runtime.idle() };
}

/** Compiles and starts an application with no HTTP server, and closes it when the test ends. */
export async function boot(metadata: ModuleMetadata = {}, options: AsyncModuleOptions = {}) {
  const compiled = await compile(metadata, options);
  await compiled.app.init();
  closeAfterTest(compiled.app);
  return compiled;
}
