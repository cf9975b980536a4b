import type * as api from '@opentelemetry/api';

/** An optional peer, so it is loaded at boot and handed to those who need it. */
export type OpenTelemetry = typeof api;

export const SCOPE = 'nestjs-async';

/** OpenTelemetry's word for a value that is not told apart from others. */
export const OTHER = '_OTHER';

export const EXECUTOR = 'nestjs_async.executor.name';
export const TASK = 'nestjs_async.task.name';
export const QUEUE = 'nestjs_async.durable.queue.name';
export const ERROR_TYPE = 'error.type';

/** The name of an error's class, which unlike its message has few values. */
export function errorTypeOf(error: unknown): string {
  const { name, constructor } = Object(error) as { name?: unknown; constructor?: { name: string } };
  if (typeof name !== 'string') return OTHER;
  // A subclass that sets no name of its own inherits 'Error'.
  return (name === 'Error' && constructor?.name) || name;
}

/** @param start a value of `performance.now()` */
export function secondsSince(start: number): number {
  return (performance.now() - start) / 1000;
}
