import { types } from 'node:util';
import type { Type } from '@nestjs/common';
import { DEFAULT_EXECUTOR } from '../executor/executor-token.js';
import { AsyncConfigurationError } from '../options/configuration-error.js';
import { parsePositiveDuration, parseText } from '../options/parsers.js';
import { readOptions } from '../options/read-options.js';
import type { ErrorClass } from '../retry/error-classes.js';
import {
  checkCanRun,
  findRecoveries,
  nearestRecovery,
  type Recovery,
} from '../retry/recoveries.js';
import { parseRetryPolicy, type RetryPolicy } from '../retry/retry-policy.js';
import type { TaskMethod } from '../seams/methods.js';
import { valuesOf, type Annotation, type Mark, type MethodKey } from './annotation.js';
import { dispatches, isDivertible, type ClassLayout } from './class-layout.js';
import { ASYNC, RECOVER, RETRYABLE } from './decorators.js';
import { unwrap } from './proxy-registry.js';

type Body = (...args: unknown[]) => unknown;

const methodsByLayout = new WeakMap<ClassLayout, DecoratedMethod[]>();

/** @throws AsyncConfigurationError if the class is wired wrongly */
export function methodsOf(layout: ClassLayout): DecoratedMethod[] {
  let methods = methodsByLayout.get(layout);
  if (!methods) methodsByLayout.set(layout, (methods = DecoratedMethod.allOf(layout)));
  return methods;
}

export class DecoratedMethod implements TaskMethod {
  readonly name: string;
  readonly type: Type<object>;
  readonly executor: string | undefined;
  readonly timeout: number | undefined;
  readonly retry: RetryPolicy | undefined;
  readonly dispatchedBy: string | undefined;
  readonly storesCalls: boolean;
  /** A companion's decorator that takes over the calls. */
  readonly interceptedBy: Annotation | undefined;
  #recoveries: readonly Recovery[] = [];
  readonly #chosenRecovery: string | false | undefined;

  private constructor(
    private readonly prototype: object,
    readonly key: MethodKey,
    readonly marks: readonly Mark[],
  ) {
    this.type = prototype.constructor as Type<object>;
    this.name = `${this.type.name}.${String(key)}`;

    // On a method whose calls are stored, `@Async` only says where they run later.
    const isStored = marks.some(({ annotation }) => annotation.storesCalls);
    const dispatchers = marks.filter(
      (mark) => dispatches(mark) && !(isStored && mark.annotation.name === ASYNC.name),
    );
    this.#refuseSeveral(this.annotations(ASYNC).map(() => ASYNC.name));
    this.#refuseSeveral(dispatchers.map(({ annotation }) => annotation.name));
    this.#refuseSeveral(this.annotations(RETRYABLE).map(() => RETRYABLE.name));
    this.interceptedBy = dispatchers.find(({ annotation }) => annotation.intercepts)?.annotation;
    this.dispatchedBy = dispatchers[0]?.annotation.name;
    this.storesCalls = this.interceptedBy?.storesCalls === true;

    const [asyncOptions] = this.annotations(ASYNC);
    if (asyncOptions !== undefined) {
      const parsers = { executor: parseText, timeout: parsePositiveDuration };
      const options = readOptions(asyncOptions, parsers, `${this.name}: @Async`);
      this.executor = options.executor ?? DEFAULT_EXECUTOR;
      this.timeout = options.timeout;
    }
    const [retryable] = this.annotations(RETRYABLE);
    if (retryable !== undefined) {
      const { recover, ...retryOptions } = retryable;
      this.retry = parseRetryPolicy(retryOptions, `${this.name}: @Retryable`);
      this.#chosenRecovery =
        recover === undefined || recover === false
          ? recover
          : parseText(recover, `${this.name}: @Retryable.recover`);
    }
  }

  static allOf({ prototype, methods: marksByKey }: ClassLayout): DecoratedMethod[] {
    const methods = Array.from(marksByKey, ([key, marks]) => new this(prototype, key, marks));
    const retried = methods.filter(
      (method) => method.retry ?? method.interceptedBy ?? method.marks.some(isDivertible),
    );
    // A recovery that a method names serves only the methods that name it.
    const general = methods.filter(
      (each) => each.has(RECOVER) && !retried.some((method) => method.#chosenRecovery === each.key),
    );
    for (const method of retried) {
      const chosen = method.#chosenRecovery;
      if (chosen === false) continue;
      method.#recoveries = findRecoveries(method, chosen ? methods : general, chosen);
    }
    for (const recovery of general) checkCanRun(recovery, retried);
    return methods;
  }

  get parameterTypes(): (Type | undefined)[] | undefined {
    return Reflect.getMetadata('design:paramtypes', this.prototype, this.key) as Type[] | undefined;
  }

  get errorClasses(): ErrorClass[] {
    const [{ retryFor = [], noRetryFor = [] } = {}] = this.annotations(RETRYABLE);
    return [retryFor, noRetryFor, this.#recoveries.map(({ errorClass }) => errorClass)].flat();
  }

  get requiredParameters(): number {
    return this.#body.length;
  }

  annotations<Value>(annotation: Annotation<Value>): Value[] {
    return valuesOf(this.marks, annotation);
  }

  has(annotation: Annotation): boolean {
    return this.annotations(annotation).length > 0;
  }

  call(instance: object, args: readonly unknown[]): unknown {
    const target = unwrap(instance) as Record<MethodKey, Body>;
    // Only another library's proxy knows the `this` that reaches the #private members behind it.
    return Reflect.apply(types.isProxy(target) ? target[this.key]! : this.#body, target, args);
  }

  recoveryFor(error: unknown): TaskMethod | undefined {
    return nearestRecovery(this.#recoveries, error);
  }

  // Read for each call, because a spy or an instrumentation may replace it on the prototype.
  get #body(): Body {
    return (this.prototype as Record<MethodKey, Body>)[this.key]!;
  }

  #refuseSeveral(decorators: string[]): void {
    if (decorators.length < 2) return;
    throw new AsyncConfigurationError(`${this.name} has ${decorators.join(' and ')}. Keep one.`);
  }
}
