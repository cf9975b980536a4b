import type * as api from '@opentelemetry/api';
import type { TaskView } from 'nestjs-async';
import { RETRY_LATER } from 'nestjs-async/internal';
import { causeChain, errorClassName } from 'nestjs-async/internal/codec';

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
  return typeof error === 'object' && error && 'name' in error ? errorClassName(error) : OTHER;
}

/** Its failure is not final: a later event tells whether the job is retried, recovered or dead. */
export function isAttemptAtJob({ queue }: TaskView): boolean {
  return queue !== undefined;
}

/** Whether the task has thrown `RetryLater`, which is a request and no error. */
export function isPostponed(task: TaskView, error: unknown): boolean {
  return isAttemptAtJob(task) && causeChain(error).some((cause) => RETRY_LATER in Object(cause));
}

/** @param start a value of `performance.now()` */
export function secondsSince(start: number): number {
  return (performance.now() - start) / 1000;
}
