import type { Type } from '@nestjs/common';
import type { Annotation } from '../method/annotation.js';
import type { ErrorClass } from '../retry/error-classes.js';
import type { RetryPolicy } from '../retry/retry-policy.js';
import type { TaskDetails } from '../task/task-info.js';

/** One method of a decorated class, with its decorators read and checked. */
export interface TaskMethod {
  /** Such as `'Mailer.send'`. */
  readonly name: string;
  readonly type: Type<object>;
  readonly key: string | symbol;
  readonly parameterTypes: (Type | undefined)[] | undefined;
  readonly requiredParameters: number;
  /** From `@Async`; `undefined` without it. */
  readonly executor: string | undefined;
  readonly timeout: number | undefined;
  /** From `@Retryable`; `undefined` without it. */
  readonly retry: RetryPolicy | undefined;
  /** The classes that `@Retryable` and `@Recover` tell this method's errors apart by. */
  readonly errorClasses: ErrorClass[];
  /** The name of the decorator that decides where a call runs, such as `'@Async'`. */
  readonly dispatchedBy: string | undefined;
  /** Whether a call is stored, in the caller's transaction if there is one, and runs later. */
  readonly storesCalls: boolean;
  /** The values of one kind of decorator, in the order in which they are written. */
  annotations<Value>(annotation: Annotation<Value>): Value[];
  has(annotation: Annotation): boolean;
  /** One attempt, here and now: past our decorators, but through those of other libraries. */
  call(instance: object, args: readonly unknown[]): unknown;
  /** The `@Recover` method that fits the error best. */
  recoveryFor(error: unknown): TaskMethod | undefined;
}

/** A provider or a controller that has our decorators. */
export interface DiscoveredProvider {
  readonly type: Type<object>;
  /** The one instance, as DI hands it out. `undefined` in request and transient scope. */
  readonly singleton: object | undefined;
  /** The singleton, or an instance in a fresh scope whose `REQUEST` is `request`. */
  resolve(request?: unknown): Promise<object>;
}

/**
 * Announces decorated providers before any `onModuleInit`, and again after each lazy module. A
 * subscriber may throw to fail the boot.
 *
 * A class that several modules provide is announced once for each set of dependencies. Instances
 * with different ones cannot stand in for each other, so a subscriber serves each, or throws.
 */
export interface Discovery {
  onMethod(
    annotation: Annotation,
    subscriber: (method: TaskMethod, provider: DiscoveredProvider) => void,
  ): void;
  onClass<Value>(
    annotation: Annotation<Value>,
    subscriber: (value: Value, provider: DiscoveredProvider) => void,
  ): void;
}

export type MethodInterceptor = (
  method: TaskMethod,
  instance: object,
  args: readonly unknown[],
  /** Given only with `Dispatcher.store`, as when a tick of the method's own schedule calls it. */
  details?: TaskDetails,
) => Promise<unknown>;

export interface Dispatcher {
  /**
   * Takes over the calls to methods that have the annotation. A rejection that nobody awaits is
   * reported, and shutdown waits for the interceptor.
   */
  intercept(annotation: Annotation, interceptor: MethodInterceptor): void;
  /** Calls a method that `storesCalls`, as its proxy does. `details` reach this one call's interceptor. */
  store(
    method: TaskMethod,
    instance: object,
    args: readonly unknown[],
    details?: TaskDetails,
  ): Promise<void>;
}
