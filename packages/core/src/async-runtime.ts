import type { Provider } from '@nestjs/common';
import type { TaskEventBus } from './events/task-event.js';
import { AsyncConfigurationError } from './options/configuration-error.js';
import type { Contexts } from './seams/contexts.js';
import type { ExecutorBackend, Executors } from './seams/executors.js';
import type { LifecycleSteps, PendingWorkList } from './seams/lifecycle.js';
import type { Discovery, Dispatcher } from './seams/methods.js';
import type { Offers } from './seams/offers.js';
import type { ErrorReporter, Retries } from './seams/outcomes.js';
import type { Tasks } from './seams/tasks.js';

/** Finds the runtime from either build of this package. */
export const ASYNC_RUNTIME = Symbol.for('nestjs-async:runtime');

export const PASSIVE = Symbol.for('nestjs-async:passive');

/** List it among the providers of any module to make that application passive. */
export const passiveApplication: Provider = { provide: PASSIVE, useValue: true };

/** The seams of one application that companions plug into. Inject it by this class. */
export abstract class AsyncRuntime {
  abstract readonly discovery: Discovery;
  abstract readonly dispatcher: Dispatcher;
  abstract readonly executors: Executors;
  abstract readonly tasks: Tasks;
  abstract readonly retrier: Retries;
  abstract readonly errors: ErrorReporter;
  abstract readonly contexts: Contexts;
  abstract readonly events: TaskEventBus;
  abstract readonly lifecycle: LifecycleSteps;
  abstract readonly pending: PendingWorkList;
  abstract readonly offers: Offers;

  /**
   * A passive application is a part of another one, and only answers that one's calls. It starts
   * no work of its own, creates no backend, and leaves the checks of its wiring to the whole.
   */
  abstract readonly isPassive: boolean;

  abstract readonly isIdle: boolean;

  /** Resolves when every executor and all pending work are idle at the same moment. */
  abstract idle(): Promise<void>;

  /**
   * One value for this application, however often a companion's module is imported. A map keyed by
   * the runtime would not do: under Nest's `instrument` option, each injection is another proxy.
   */
  abstract shared<Value>(name: string, create: () => Value): Value;
}

/** The `backend` option of an executor. */
export type ExecutorBackendFactory = (executor: string, runtime: AsyncRuntime) => ExecutorBackend;

/** Lets a companion's providers inject `AsyncRuntime`, and says so if `AsyncModule` is missing. */
export function runtimeProvider(companion: string): Provider {
  return requireRuntime(
    `${companion} needs AsyncModule. Add AsyncModule.forRoot() to the application's imports.`,
  );
}

export function requireRuntime(messageIfMissing: string): Provider {
  return {
    provide: AsyncRuntime,
    inject: [{ token: ASYNC_RUNTIME, optional: true }],
    useFactory(runtime: AsyncRuntime | undefined): AsyncRuntime {
      if (runtime) return runtime;
      throw new AsyncConfigurationError(messageIfMissing);
    },
  };
}
