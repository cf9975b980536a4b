import type { Provider } from '@nestjs/common';
import { asyncOptionParsers, type AsyncModuleOptions } from './async-options.js';
import { Offers } from './companion/offers.js';
import { TaskStarter, type Tasks } from './companion/tasks.js';
import type { NestContainer } from './container/nest-container.js';
import { inCleanContext } from './context/clean-context.js';
import { ContextCarrier } from './context/context-carrier.js';
import { TaskEvents } from './events/task-events.js';
import { DEFAULT_EXECUTOR, ExecutorRegistry } from './executor/executor-registry.js';
import { executorNamedBy, getExecutorToken } from './executor/executor-token.js';
import { Lifecycle } from './lifecycle/lifecycle.js';
import { PendingWork } from './lifecycle/pending-work.js';
import { Discovery } from './method/discovery.js';
import { MethodDispatcher } from './method/method-dispatcher.js';
import { ProxyFactory } from './method/method-proxy.js';
import { AsyncConfigurationError } from './options/configuration-error.js';
import { readOptions } from './options/read-options.js';
import { Retrier } from './retry/retrier.js';
import { UncaughtErrors } from './task/uncaught-errors.js';

/** Finds the runtime from either build of this package. */
export const ASYNC_RUNTIME = Symbol.for('nestjs-async:runtime');

/** Everything that one application's tasks share. Companions plug into its parts. */
export class AsyncRuntime {
  readonly events = new TaskEvents();
  readonly contexts = new ContextCarrier();
  readonly pending = new PendingWork();
  readonly errors = new UncaughtErrors(this.contexts, this.events, this.pending);
  readonly retrier = new Retrier(this.events);
  readonly executors: ExecutorRegistry = new ExecutorRegistry(this);
  readonly dispatcher: MethodDispatcher = new MethodDispatcher(this);
  readonly lifecycle: Lifecycle = new Lifecycle(this);
  readonly tasks: Tasks = new TaskStarter(this.executors, this.dispatcher, this.errors);
  readonly offers = new Offers();
  readonly discovery: Discovery;
  readonly #container: NestContainer;
  readonly #shared = new Map<string, unknown>();

  constructor(container: NestContainer) {
    this.#container = container;
    this.discovery = new Discovery(this, container);
    const proxies = new ProxyFactory((layout, key) => this.dispatcher.handlerFor(layout, key));
    container.installProxies((value) => proxies.wrap(value));
  }

  get isConfigured(): boolean {
    return this.executors.find(DEFAULT_EXECUTOR) !== undefined;
  }

  get isIdle(): boolean {
    return this.pending.isIdle && this.executors.all().every((executor) => executor.isIdle);
  }

  /** Resolves when every executor and all pending work are idle at the same moment. */
  async idle(): Promise<void> {
    // A clean context lets a task begin a shutdown, which then waits for that task too.
    const waitFor = (each: { idle(): Promise<void> }): Promise<void> =>
      inCleanContext(() => each.idle());
    do await Promise.all([this.pending, ...this.executors.all()].map(waitFor));
    while (!this.isIdle);
  }

  /**
   * One value for this application, however often a companion's module is imported. A map keyed by
   * the runtime would not do: under Nest's `instrument` option, each injection is another proxy.
   */
  shared<Value>(name: string, create: () => Value): Value {
    if (!this.#shared.has(name)) this.#shared.set(name, create());
    return this.#shared.get(name) as Value;
  }

  /** Every provider has been built. */
  wire(): void {
    this.#container.watchEventEmitters();
    this.discovery.scan();
    this.dispatcher.onWired();
  }

  /** Apart from the constructor, because proxies are needed before `forRootAsync` has its options. */
  configure(given: AsyncModuleOptions): this {
    const options = readOptions(given, asyncOptionParsers, 'AsyncModule');
    this.errors.handler = options.onUncaughtError;
    this.lifecycle.shutdownTimeout = options.shutdownTimeout ?? this.lifecycle.shutdownTimeout;
    options.executors?.forEach((settings, name) => this.executors.add(name, settings));
    this.executors.ensure(DEFAULT_EXECUTOR, {});

    for (const executor of this.executors.all()) {
      this.#container.provideLate(getExecutorToken(executor.name), executor);
    }
    for (const { consumer, token } of this.#container.dependencies()) {
      const name = executorNamedBy(token);
      if (name !== undefined) this.executors.get(name, consumer);
    }
    this.dispatcher.onConfigured();
    return this;
  }
}

/** Lets a companion's providers inject `AsyncRuntime`, and says so if `AsyncModule` is missing. */
export function runtimeProvider(companion: string): Provider {
  return {
    provide: AsyncRuntime,
    inject: [{ token: ASYNC_RUNTIME, optional: true }],
    useFactory(runtime: AsyncRuntime | undefined): AsyncRuntime {
      if (runtime) return runtime;
      throw new AsyncConfigurationError(
        `${companion} needs AsyncModule. Add AsyncModule.forRoot() to the application's imports.`,
      );
    },
  };
}
