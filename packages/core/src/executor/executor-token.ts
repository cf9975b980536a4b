import { Inject } from '@nestjs/common';
import { processWide } from '../process-wide.js';

export const DEFAULT_EXECUTOR = 'default';

const PREFIX = 'nestjs-async:executor:';

/**
 * Every name that a token was made for. Nest wants its providers before `forRootAsync` has said
 * which executors there are, so each of these names gets one.
 */
export const requestedExecutors = processWide('requested-executors', () => new Set<string>());

export function getExecutorToken(name: string = DEFAULT_EXECUTOR): string {
  requestedExecutors.add(name);
  return PREFIX + name;
}

/** The executor that a token stands for, if it stands for one. */
export function executorNamedBy(token: unknown): string | undefined {
  const isOurs = typeof token === 'string' && token.startsWith(PREFIX);
  return isOurs ? token.slice(PREFIX.length) : undefined;
}

/** Injects a `TaskExecutor` by its name. */
export function InjectExecutor(name?: string): PropertyDecorator & ParameterDecorator {
  return Inject(getExecutorToken(name));
}
