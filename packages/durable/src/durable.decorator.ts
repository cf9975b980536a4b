import type { Duration, Numeric } from 'nestjs-async';
import { annotate, type Annotation } from 'nestjs-async/extension';

export type JobKey = string | number | bigint;

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- a decorator's options cannot see the method that it is put on
type OfArguments<Result> = (...args: any[]) => Result;

export interface DebounceOptions {
  /** Default: one key for all calls. A call for which it gives `undefined` is not debounced. */
  key?: OfArguments<JobKey | undefined>;
  /** The job is due this long after the latest call. With 0, calls merge only while it waits. */
  wait: Duration;
  /** It is due at most this long after the first call. Default none. */
  maxWait?: Duration;
}

export interface ConcurrencyLimit {
  max: Numeric;
  /** Default: one key for all calls. */
  key?: OfArguments<JobKey>;
  /** Methods whose limits have one name share them. */
  name?: string;
}

export interface RateLimit extends ConcurrencyLimit {
  per: Duration;
}

/** A function that gives `undefined` means none for that call, except for order and limits. */
export interface DurableOptions {
  /** Default `'default'`. */
  queue?: string;
  /** What stored jobs call the method. Default `'Class.method'`. */
  name?: string;
  /** What earlier releases called the method, the oldest first. Their jobs and schedules run it. */
  formerNames?: readonly string[];
  /** How long a job waits before its first attempt, or a function of the arguments that says so. */
  delay?: Duration | OfArguments<Duration | Date | undefined>;
  /** While an unfinished job of this method has the same key, a call adds no job. */
  dedupeKey?: OfArguments<JobKey | undefined>;
  /** Of several calls with one key in quick succession, only the last runs. */
  debounce?: DebounceOptions;
  /** Higher goes first. A whole number within ±1,000,000. Default 0. */
  priority?: Numeric | OfArguments<Numeric | undefined>;
  /** Texts to find the job by: at most 20, of 200 characters each. */
  tags?: readonly string[] | OfArguments<string | readonly string[] | undefined>;
  /** Jobs of one key run one at a time, in the order of their calls. A `name` spans methods. */
  orderKey?: OfArguments<JobKey> | { key: OfArguments<JobKey>; name: string };
  /** At most `max` jobs of a key run at once, in the whole cluster. */
  concurrencyLimit?: ConcurrencyLimit;
  /** At most `max` jobs of a key start in `per`, in the whole cluster. */
  rateLimit?: RateLimit;
  /** For each attempt. Default none. */
  timeout?: Duration;
  /**
   * `'after-commit'` stores the job only once the caller's transaction has committed, for a
   * transaction in another database. A crash in between loses the job. Default `'in-transaction'`.
   */
  enqueue?: 'in-transaction' | 'after-commit';
}

/**
 * A call resolves to nothing, before the method runs. So a method with a result says so in its type,
 * as in `Promise<string | void>`, and `resultOf` gives the string.
 */
export type DurableMethodDecorator = <Method extends (...args: never[]) => Promise<unknown>>(
  prototype: object,
  key: string | symbol,
  descriptor: TypedPropertyDescriptor<Method> &
    (undefined extends Awaited<ReturnType<Method>>
      ? unknown
      : 'A @Durable call resolves to nothing. Add void to the return type: Promise<Result | void>'),
) => void;

/** It stands beside `DURABLE`, which has the options. Its value is a `WorkflowMark`. */
export const WORKFLOW: Annotation = { name: '@Workflow' };

export const DURABLE: Annotation<DurableOptions> = {
  name: '@Durable',
  module: 'DurableModule.forRoot({ database })',
  intercepts: true,
  storesCalls: true,
};

/** On the stand-ins of `DurableModule.forProducers`, whose jobs this process only stores. */
export const PRODUCER: Annotation<true> = { name: 'forProducers' };

/**
 * Stores each call as a job, inside the caller's transaction if there is one, and resolves once it
 * is stored. A worker in any process then runs the method at least once.
 */
export function Durable(queueOrOptions?: string | DurableOptions): DurableMethodDecorator;
export function Durable(
  queue: string,
  options: Omit<DurableOptions, 'queue'>,
): DurableMethodDecorator;
export function Durable(
  first: string | DurableOptions = {},
  rest: DurableOptions = {},
): DurableMethodDecorator {
  const options = typeof first === 'string' ? { ...rest, queue: first } : first;
  return (prototype, key, descriptor) => annotate(DURABLE, options, prototype, key, descriptor);
}
