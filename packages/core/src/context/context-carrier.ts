import { AsyncConfigurationError } from '../options/configuration-error.js';
import { inCleanContext } from './clean-context.js';

/** Where context goes when it leaves this thread: to a worker thread, or into a stored job. */
export type ContextDestination = 'thread' | 'storage';

/** Carries one kind of ambient state from a call into its task. */
export interface ContextPropagator<Value = unknown> {
  /** Pairs the propagator with its twin in another thread or process. */
  readonly name?: string;
  /** Runs at the call. `undefined` means that there is nothing to carry. */
  capture(): Value | undefined;
  /**
   * Calls `run` with the value in place, and returns its result. The context is the task's own and
   * ends with it, so `enterWith` is safe here, and cheaper than `run`.
   */
  restore<Result>(value: Value, run: () => Result): Result;
  /**
   * The plain data that may leave, or `undefined` for none. Without this method the value goes to
   * a thread as it is, and is never stored.
   */
  serialize?(value: Value, destination: ContextDestination): unknown;
  deserialize?(data: unknown): Value;
}

/**
 * Opaque. It is a list with one value for each propagator or, to keep a queued task small, the
 * value of the only one.
 */
export type ContextSnapshot = NonNullable<unknown>;

const valuesOf = (snapshot: ContextSnapshot): readonly unknown[] =>
  Array.isArray(snapshot) ? snapshot : [snapshot];

/** A snapshot as plain data, by propagator name. */
export type PortableContext = Record<string, unknown>;

export const EMPTY_CONTEXT: ContextSnapshot = [];

/** The application's propagators, as one. */
export class ContextCarrier {
  readonly #propagators: ContextPropagator[] = [];
  readonly #names: string[] = [];
  #unnamed = 0;

  get names(): readonly string[] {
    return this.#names;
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

  /** Runs `work` in a context that holds the snapshot and nothing else. */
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
