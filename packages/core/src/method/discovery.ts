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
  /** Its module was registered before, as a dynamic module can be, with an instance of its own. */
  readonly isTwin: boolean;
}

/**
 * Finds decorated providers and checks their wiring: before any `onModuleInit`, and again after
 * each lazy module. Companions subscribe in their constructors, and may throw to fail the boot.
 */
export class Discovery {
  readonly #subscribers: ((found: Found) => void)[] = [];
  readonly #served = new Set<string>();
  readonly #seenInstances = new WeakSet<object>();
  readonly #seenWrappers = new WeakSet<object>();
  /** For each class and token, the module that was first to list it. */
  readonly #firstModules = new WeakMap<ClassLayout, Map<unknown, Type>>();

  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly container: NestContainer,
  ) {}

  /**
   * A provider that is listed in several modules, or has an alias, is announced once.
   *
   * @param options `withTwins` announces it again for each registration of one dynamic module
   */
  onMethod(
    annotation: Annotation,
    subscriber: (method: TaskMethod, provider: DiscoveredProvider) => void,
    { withTwins = false }: { withTwins?: boolean } = {},
  ): void {
    this.#served.add(annotation.name);
    this.#subscribers.push(({ provider, methods, isTwin }) => {
      if (isTwin && !withTwins) return;
      for (const method of methods) if (method.has(annotation)) subscriber(method, provider);
    });
  }

  onClass<Value>(
    annotation: Annotation<Value>,
    subscriber: (value: Value, provider: DiscoveredProvider) => void,
  ): void {
    this.#served.add(annotation.name);
    this.#subscribers.push(({ provider, layout, isTwin }) => {
      if (isTwin) return;
      for (const value of valuesOf(layout.classMarks, annotation)) subscriber(value, provider);
    });
  }

  scan(): void {
    for (const entry of this.container.decoratedProviders()) {
      const { layout, wrapper } = entry;
      if (this.#seenWrappers.has(wrapper)) continue;
      const methods = this.runtime.dispatcher.methodsOf(layout);
      // A thread boots a part of the application, with only the modules that its own work needs.
      if (!threadRole.isPoolThread) this.#checkWiring(entry, methods);
      this.#seenWrappers.add(wrapper);
      const kinship = entry.isResolvable ? this.#kinshipOf(entry) : 'repeat';
      if (kinship === 'repeat') continue;
      const found = { provider: entry, layout, methods, isTwin: kinship === 'twin' };
      for (const subscriber of this.#subscribers) subscriber(found);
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

  #kinshipOf({ layout, token, module, singleton }: ProviderEntry): 'first' | 'twin' | 'repeat' {
    if (singleton && this.#seenInstances.has(singleton)) return 'repeat';
    if (singleton) this.#seenInstances.add(singleton);
    const modules = this.#firstModules.get(layout) ?? new Map<unknown, Type>();
    if (modules.has(token)) return modules.get(token) === module ? 'twin' : 'repeat';
    this.#firstModules.set(layout, modules.set(token, module));
    return 'first';
  }
}
