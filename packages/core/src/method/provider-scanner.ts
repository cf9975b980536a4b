import type { ModuleRef } from '@nestjs/core';
import type { NestContainer, ProviderEntry } from '../container/nest-container.js';
import type { Executors } from '../seams/executors.js';
import type { DiscoveredProvider, Discovery, TaskMethod } from '../seams/methods.js';
import { missingModule, valuesOf, type Annotation, type Mark } from './annotation.js';
import type { ClassLayout } from './class-layout.js';
import { methodsOf } from './decorated-method.js';

/** Finds the decorated providers, checks their wiring, and announces them to companions. */
export class ProviderScanner implements Discovery {
  readonly #subscribers: ((entry: ProviderEntry) => void)[] = [];
  /** The names of the annotations that have a subscriber. */
  readonly #served = new Set<string>();
  readonly #scanned = new WeakSet<object>();
  readonly #announced = new WeakMap<ClassLayout, ProviderEntry[]>();

  constructor(
    private readonly container: NestContainer,
    private readonly executors: Executors,
    private readonly options: { checksWiring: boolean },
  ) {}

  onMethod(
    annotation: Annotation,
    subscriber: (method: TaskMethod, provider: DiscoveredProvider) => void,
  ): void {
    this.#served.add(annotation.name);
    this.#subscribers.push((entry) => {
      for (const method of methodsOf(entry.layout)) {
        if (method.has(annotation)) subscriber(method, entry);
      }
    });
  }

  onClass<Value>(
    annotation: Annotation<Value>,
    subscriber: (value: Value, provider: DiscoveredProvider) => void,
  ): void {
    this.#served.add(annotation.name);
    this.#subscribers.push((entry) => {
      for (const value of valuesOf(entry.layout.classMarks, annotation)) subscriber(value, entry);
    });
  }

  scan(lazyModule?: ModuleRef): void {
    for (const entry of this.container.decoratedProviders(lazyModule)) {
      if (this.#scanned.has(entry.wrapper)) continue;
      if (this.options.checksWiring) this.#checkWiring(entry);
      this.#scanned.add(entry.wrapper);
      const announced = this.#announced.get(entry.layout) ?? [];
      if (!entry.isResolvable || announced.some((other) => entry.repeats(other))) continue;
      this.#announced.set(entry.layout, [...announced, entry]);
      for (const subscriber of this.#subscribers) subscriber(entry);
    }
  }

  #checkWiring({ type, layout }: ProviderEntry): void {
    const checkServed = (user: string, marks: readonly Mark[]): void => {
      for (const { annotation } of marks) {
        if (!annotation.module || this.#served.has(annotation.name)) continue;
        throw missingModule(user, annotation);
      }
    };
    checkServed(type.name, layout.classMarks);
    for (const { name, marks, executor } of methodsOf(layout)) {
      checkServed(name, marks);
      if (executor !== undefined) this.executors.get(executor, name);
    }
  }
}
