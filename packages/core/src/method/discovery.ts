import type { Type } from '@nestjs/common';
import type { AsyncRuntime } from '../async-runtime.js';
import type { NestContainer, ProviderEntry } from '../container/nest-container.js';
import { AsyncConfigurationError } from '../options/configuration-error.js';
import { threadRole } from '../process-wide.js';
import { valuesOf, type Annotation, type Mark } from './annotation.js';
import type { ClassLayout } from './class-layout.js';
import type { TaskMethod } from './task-method.js';

/** A provider or a controller that has our decorators. */
export interface DiscoveredProvider {
  readonly type: Type<object>;
  /** The one instance, as DI hands it out. `undefined` in request and transient scope. */
  readonly singleton: object | undefined;
  /** The singleton, or an instance in a fresh scope whose `REQUEST` is `request`. */
  resolve(request?: unknown): Promise<object>;
}

interface Found {
  readonly provider: DiscoveredProvider;
  readonly layout: ClassLayout;
  readonly methods: readonly TaskMethod[];
}

/**
 * Finds decorated providers and checks their wiring: before any `onModuleInit`, and again after
 * each lazy module. Companions subscribe in their constructors, and may throw to fail the boot.
 */
export class Discovery {
  readonly #subscribers: ((found: Found) => void)[] = [];
  readonly #served = new Set<string>();
  readonly #seenInstances = new WeakSet<object>();
  readonly #seenTokens = new WeakMap<ClassLayout, Set<unknown>>();

  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly container: NestContainer,
  ) {}

  /** A provider that is listed in several modules, or has an alias, is announced once. */
  onMethod(
    annotation: Annotation,
    subscriber: (method: TaskMethod, provider: DiscoveredProvider) => void,
  ): void {
    this.#served.add(annotation.name);
    this.#subscribers.push(({ provider, methods }) => {
      for (const method of methods) if (method.has(annotation)) subscriber(method, provider);
    });
  }

  onClass<Value>(
    annotation: Annotation<Value>,
    subscriber: (value: Value, provider: DiscoveredProvider) => void,
  ): void {
    this.#served.add(annotation.name);
    this.#subscribers.push(({ provider, layout }) => {
      for (const value of valuesOf(layout.classMarks, annotation)) subscriber(value, provider);
    });
  }

  scan(): void {
    for (const entry of this.container.decoratedProviders()) {
      const { layout } = entry;
      const methods = this.runtime.dispatcher.methodsOf(layout);
      // A thread boots a part of the application, with only the modules that its own work needs.
      if (!threadRole.isPoolThread) this.#checkWiring(entry, methods);
      if (!entry.isResolvable || this.#isRepeat(entry)) continue;
      for (const subscriber of this.#subscribers) subscriber({ provider: entry, layout, methods });
    }
  }

  missingModule(user: string, { name, module }: Annotation): Error {
    return new AsyncConfigurationError(
      `${user} has ${name}, which does nothing without its module. ` +
        `Add ${module} to the imports of the application.`,
    );
  }

  #checkWiring({ type, layout }: ProviderEntry, methods: readonly TaskMethod[]): void {
    const checkServed = (user: string, marks: readonly Mark[]): void => {
      for (const { annotation } of marks) {
        if (!annotation.module || this.#served.has(annotation.name)) continue;
        throw this.missingModule(user, annotation);
      }
    };
    checkServed(type.name, layout.classMarks);
    for (const { name, marks, executor } of methods) {
      checkServed(name, marks);
      if (executor !== undefined) this.runtime.executors.get(executor, name);
    }
  }

  #isRepeat({ layout, token, singleton }: ProviderEntry): boolean {
    const tokens = this.#seenTokens.get(layout) ?? new Set();
    const isRepeat = tokens.has(token) || (!!singleton && this.#seenInstances.has(singleton));
    this.#seenTokens.set(layout, tokens.add(token));
    if (singleton) this.#seenInstances.add(singleton);
    return isRepeat;
  }
}
