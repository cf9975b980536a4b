import type { Duration } from '../options/parsers.js';
import type { ErrorClass } from '../retry/error-classes.js';
import type { RetryOptions } from '../retry/retry-policy.js';
import { annotate, type Annotation, type MethodKey } from './annotation.js';

export interface AsyncOptions {
  /** Default `'default'`. */
  executor?: string;
  /** Replaces the executor's `timeout`. */
  timeout?: Duration;
}

export interface RetryableOptions extends RetryOptions {
  /**
   * Names the `@Recover` method to use, which then serves only the methods that name it. `false`
   * turns recovery off.
   */
  recover?: string | false;
}

export const LIFECYCLE_HOOKS = [
  'onModuleInit',
  'onApplicationBootstrap',
  'onModuleDestroy',
  'beforeApplicationShutdown',
  'onApplicationShutdown',
] as const;

/** The caller gets a promise, so a method that is declared to return a plain value would lie. */
export type Deferrable = (...args: never[]) => void | PromiseLike<unknown>;

export type DeferrableMethodDecorator = <Method extends Deferrable>(
  prototype: object,
  key: string | symbol,
  descriptor: TypedPropertyDescriptor<Method>,
) => void;

export type DeferrableMethods<Instance> = {
  [Key in keyof Instance]: Key extends (typeof LIFECYCLE_HOOKS)[number] | symbol
    ? unknown
    : Instance[Key] extends (...args: never[]) => unknown
      ? Deferrable
      : unknown;
};

export type DeferrableClassDecorator = <Instance extends DeferrableMethods<Instance>>(
  type: abstract new (...args: never[]) => Instance,
) => void;

export const ASYNC: Annotation<AsyncOptions> = { name: '@Async' };
export const RETRYABLE: Annotation<RetryableOptions> = { name: '@Retryable' };
export const RECOVER: Annotation<ErrorClass[]> = { name: '@Recover' };

/**
 * Runs the method on an executor when it is called through an injected reference. On a class, it
 * covers every method but the lifecycle hooks.
 */
export function Async(
  executorOrOptions: string | AsyncOptions = {},
): DeferrableMethodDecorator & DeferrableClassDecorator {
  const options =
    typeof executorOrOptions === 'string' ? { executor: executorOrOptions } : executorOrOptions;
  return (target: object, key?: MethodKey, descriptor?: { value?: unknown }) =>
    annotate(ASYNC, options, target, key, descriptor);
}

/** Calls the method again when it fails. It works with or without `@Async`. */
export function Retryable(options: RetryableOptions = {}): DeferrableMethodDecorator {
  return (prototype, key, descriptor) => annotate(RETRYABLE, options, prototype, key, descriptor);
}

/**
 * Stands in for a `@Retryable` method of the same class that has finally failed. It gets the error
 * and the original arguments. With no class named, the first parameter's type is used.
 */
export function Recover(...errorClasses: ErrorClass[]): MethodDecorator {
  return (prototype, key, descriptor) =>
    annotate(RECOVER, errorClasses, prototype, key, descriptor);
}
