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

/** One captured value for each propagator, in their order. */
export type ContextSnapshot = readonly unknown[];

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
    if (this.#propagators.length === 0) return EMPTY_CONTEXT;
    return this.#propagators.map((propagator) => propagator.capture());
  }

  /** Runs `work` in a context that holds the snapshot and nothing else. */
  run<Result>(snapshot: ContextSnapshot, work: () => Result): Result {
    return inCleanContext(() => this.#restoreFrom(0, snapshot, work));
  }

  serialize(snapshot: ContextSnapshot, destination: ContextDestination): PortableContext {
    const portable: PortableContext = {};
    this.#propagators.forEach((propagator, index) => {
      const value = snapshot[index];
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

  #restoreFrom<Result>(index: number, snapshot: ContextSnapshot, work: () => Result): Result {
    if (index === snapshot.length) return work();
    const value = snapshot[index];
    if (value === undefined) return this.#restoreFrom(index + 1, snapshot, work);
    const isLast = index === snapshot.length - 1;
    const next = isLast ? work : (): Result => this.#restoreFrom(index + 1, snapshot, work);
    return this.#propagators[index]!.restore(value, next);
  }
}
