/** Where context goes when it leaves this thread: to a worker thread, or into a stored job. */
export type ContextDestination = 'thread' | 'storage';

/** Carries one kind of ambient state from a call into its task. */
export interface ContextPropagator<Value = unknown> {
  /** Pairs the propagator with its twin in another thread or process. */
  readonly name?: string;
  /** True if the value is not meant for worker threads, which then need no twin. */
  readonly isLocal?: boolean;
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

/** What the propagators have captured. It is opaque. */
export type ContextSnapshot = NonNullable<unknown>;

/** A snapshot as plain data, by propagator name. */
export type PortableContext = Record<string, unknown>;

/** The application's propagators, as one. */
export interface Contexts {
  readonly names: readonly string[];
  readonly localNames: readonly string[];
  add(propagator: ContextPropagator): void;
  capture(): ContextSnapshot;
  /** Runs `work` in a context that holds the snapshot and nothing else. */
  run<Result>(snapshot: ContextSnapshot, work: () => Result): Result;
  serialize(snapshot: ContextSnapshot, destination: ContextDestination): PortableContext;
  deserialize(portable: PortableContext): ContextSnapshot;
}
