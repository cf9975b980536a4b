import { AsyncConfigurationError } from '../options/configuration-error.js';
import type { ContextDestination, ContextPropagator, Contexts } from '../seams/contexts.js';
import type { ContextSnapshot, PortableContext } from '../seams/contexts.js';
import { inCleanContext } from './clean-context.js';

const valuesOf = (snapshot: ContextSnapshot): readonly unknown[] =>
  Array.isArray(snapshot) ? snapshot : [snapshot];

export const EMPTY_CONTEXT: ContextSnapshot = [];

/**
 * A snapshot is a list with one value for each propagator or, to keep a queued task small, the
 * value of the only one.
 */
export class ContextCarrier implements Contexts {
  readonly #propagators: ContextPropagator[] = [];
  readonly #names: string[] = [];
  #unnamed = 0;

  get names(): readonly string[] {
    return this.#names;
  }

  get localNames(): readonly string[] {
    return this.#names.filter((_, index) => this.#propagators[index]!.isLocal);
  }

  add(propagator: ContextPropagator): void {
    const name = propagator.name ?? `#${++this.#unnamed}`;
    if (this.#names.includes(name)) {
      throw new AsyncConfigurationError(
        `Two context propagators are named '${name}'. List it once, or give each its own name.`,
      );
    }
    this.#propagators.push(propagator);
    this.#names.push(name);
  }

  capture(): ContextSnapshot {
    const propagators = this.#propagators;
    if (propagators.length > 1) return propagators.map((propagator) => propagator.capture());
    const value = propagators[0]?.capture();
    if (value === undefined) return EMPTY_CONTEXT;
    return value === null || Array.isArray(value) ? [value] : value;
  }

  run<Result>(snapshot: ContextSnapshot, work: () => Result): Result {
    return inCleanContext(() =>
      Array.isArray(snapshot)
        ? this.#restoreFrom(0, snapshot, work)
        : this.#propagators[0]!.restore(snapshot, work),
    );
  }

  serialize(snapshot: ContextSnapshot, destination: ContextDestination): PortableContext {
    const portable: PortableContext = {};
    this.#propagators.forEach((propagator, index) => {
      const value = valuesOf(snapshot)[index];
      if (value === undefined || (!propagator.serialize && destination === 'storage')) return;
      const data = propagator.serialize ? propagator.serialize(value, destination) : value;
      if (data !== undefined) portable[this.#names[index]!] = data;
    });
    return portable;
  }

  deserialize(portable: PortableContext): ContextSnapshot {
    return this.#propagators.map((propagator, index) => {
      const data = portable[this.#names[index]!];
      return data !== undefined && propagator.deserialize ? propagator.deserialize(data) : data;
    });
  }

  #restoreFrom<Result>(index: number, values: readonly unknown[], work: () => Result): Result {
    if (index === values.length) return work();
    const next = (): Result => this.#restoreFrom(index + 1, values, work);
    const value = values[index];
    return value === undefined ? next() : this.#propagators[index]!.restore(value, next);
  }
}
