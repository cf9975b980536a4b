import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { TaskExecutor, type AsyncModuleOptions } from 'nestjs-async';
import { DashboardModule, type DashboardOptions } from 'nestjs-async/dashboard';
import { closeAfterTest, compile } from '@nestjs-async/test-support';

export const PLATFORMS = ['express', 'fastify'] as const;

export const BASIC_AUTH: DashboardOptions = {
  challenge: 'Basic realm="tasks"',
  authorize: async ({ headers }) => headers.authorization === `Basic ${btoa('ops:pw')}`,
};

export const withPassword = (origin: string) => origin.replace('//', '//ops:pw@');

export interface Setup extends ModuleMetadata {
  platform?: (typeof PLATFORMS)[number] | FastifyAdapter;
  /** Options for `forRoot`, or `false` if `imports` has the dashboard. */
  dashboard?: Partial<DashboardOptions> | false;
  core?: AsyncModuleOptions;
  prepare?: (app: INestApplication) => unknown;
}

/** Starts an application with the dashboard on a loopback port. */
export async function serve({ platform, dashboard = {}, core, prepare, ...metadata }: Setup = {}) {
  const imports = [...(metadata.imports ?? [])];
  if (dashboard) imports.push(DashboardModule.forRoot({ authorize: () => true, ...dashboard }));
  const { app: module, ...rest } = await compile({ ...metadata, imports }, core);
  const Adapter = platform === 'fastify' ? FastifyAdapter : ExpressAdapter;
  const adapter = typeof platform === 'object' ? platform : new Adapter();
  const app = closeAfterTest(module.createNestApplication(adapter, { logger: false }));
  await prepare?.(app);
  await app.listen(0, '127.0.0.1');
  const origin = await app.getUrl();
  return {
    ...rest,
    app,
    origin,
    executor: app.get(TaskExecutor),
    // eslint-disable-next-line @typescript-eslint/no-explicit-any
    read: async (view: string): Promise<any> => (await fetch(`${origin}/tasks/${view}`)).json(),
    act: (action: string, headers: Record<string, string> = {}) =>
      fetch(`${origin}/tasks/${action}`, {
        method: 'POST',
        headers: { 'x-requested-with': 'fetch', ...headers },
      }),
  };
}
