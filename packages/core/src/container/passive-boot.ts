// The undocumented parts of Nest that it takes to boot a second application, as each thread does.

import { ConsoleLogger, Logger, type LogLevel } from '@nestjs/common';
import type { DynamicModule, FactoryProvider, ForwardReference, Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { Neighbours } from './neighbours.js';

const ALL_LEVELS: LogLevel[] = ['verbose', 'debug', 'log', 'warn', 'error', 'fatal'];

/** Whether `imported`, or any module below it, is a dynamic module that provides `token`. */
export async function importsProvider(
  imported: unknown,
  token: unknown,
  seen = new Set<unknown>(),
): Promise<boolean> {
  const module = (await imported) as Type | Partial<DynamicModule & ForwardReference> | undefined;
  if (!module || seen.has(module)) return false;
  seen.add(module);

  let children: unknown[];
  if (typeof module === 'function') {
    children = (Reflect.getMetadata('imports', module) as unknown[] | undefined) ?? [];
  } else if (module.forwardRef) {
    children = [(module.forwardRef as () => unknown)()];
  } else {
    const providers = (module.providers ?? []) as (FactoryProvider | undefined)[];
    if (providers.some((provider) => provider?.provide === token)) return true;
    children = [module.module, ...(module.imports ?? [])];
  }
  for (const child of children) if (await importsProvider(child, token, seen)) return true;
  return false;
}

/**
 * Plain `@Cron`, `@Interval` and `@Timeout` would otherwise run once more for each thread.
 * The class that starts them is not exported by @nestjs/schedule, so it is found by its name.
 */
export function disableNestSchedules(modules: ModulesContainer): void {
  for (const orchestrator of new Neighbours(modules).named<object>(/^SchedulerOrchestrator$/)) {
    Object.assign(orchestrator, { onApplicationBootstrap: () => {} });
  }
}

/** The application's logger cannot be sent to a thread, but how much it prints can. */
export function enabledLogLevels(): LogLevel[] {
  const current = Logger['staticInstanceRef'];
  if (!current) return [];
  if (!(current instanceof ConsoleLogger)) return Logger['logLevels'] ?? ALL_LEVELS;
  return ALL_LEVELS.filter((level) => current.isLevelEnabled(level));
}
