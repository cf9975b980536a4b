import { asyncOptionParsers, type AsyncModuleOptions } from './async-options.js';
import { PASSIVE, type AsyncRuntime, type ExecutorBackendFactory } from './async-runtime.js';
import { OfferRegistry } from './companion/offer-registry.js';
import { TaskStarter } from './companion/task-starter.js';
import type { NestContainer } from './container/nest-container.js';
import { inCleanContext } from './context/clean-context.js';
import { ContextCarrier } from './context/context-carrier.js';
import { TaskEvents } from './events/task-events.js';
import { ExecutorRegistry } from './executor/executor-registry.js';
import { DEFAULT_EXECUTOR, executorNamedBy, getExecutorToken } from './executor/executor-token.js';
import { Lifecycle } from './lifecycle/lifecycle.js';
import { PendingWork } from './lifecycle/pending-work.js';
import { FoldedLog } from './log/folded-log.js';
import { MethodDispatcher } from './method/method-dispatcher.js';
import { ProxyFactory } from './method/method-proxy.js';
import { ProviderScanner } from './method/provider-scanner.js';
import { readOptions } from './options/read-options.js';
import { Retrier } from './retry/retrier.js';
import { UncaughtErrors } from './task/uncaught-errors.js';

/** Builds the parts that one application's tasks share, and gives each part what it needs. */
export class Runtime implements AsyncRuntime {
  readonly log = new FoldedLog('AsyncModule');
  readonly events = new TaskEvents();
  readonly contexts = new ContextCarrier();
  readonly pending = new PendingWork();
  readonly offers = new OfferRegistry();
  readonly errors = new UncaughtErrors(this.contexts, this.events, this.pending, this.log);
  readonly retrier = new Retrier(this.events);
  readonly lifecycle: Lifecycle = new Lifecycle(this);
  readonly executors: ExecutorRegistry;
  readonly dispatcher: MethodDispatcher;
  readonly discovery: ProviderScanner;
  readonly tasks: TaskStarter;
  readonly isPassive: boolean;
  readonly #container: NestContainer;
  readonly #shared = new Map<string, unknown>();

  constructor(container: NestContainer) {
    const { contexts, events, errors, pending, retrier, log } = this;
    const isPassive = container.provides(PASSIVE);
    const executors = new ExecutorRegistry({ contexts, events, errors, log }, (name, backend) =>
      isPassive ? undefined : (backend as ExecutorBackendFactory)(name, this),
    );
    const dispatcher = new MethodDispatcher({ executors, errors, pending, retrier, isPassive });
    this.#container = container;
    this.isPassive = isPassive;
    this.executors = executors;
    this.dispatcher = dispatcher;
    this.discovery = new ProviderScanner(container, executors, { checksWiring: !isPassive });
    this.tasks = new TaskStarter(executors, dispatcher, errors);
    this.lifecycle.add({ close: () => log.flush() });

    const proxies = new ProxyFactory((method) => dispatcher.handlerFor(method));
    container.installProxies((value) => proxies.wrap(value));
  }

  get isIdle(): boolean {
    return this.pending.isIdle && this.executors.all().every((executor) => executor.isIdle);
  }

  async idle(): Promise<void> {
    // A clean context lets a task begin a shutdown, which then waits for that task too.
    const waitFor = (each: { idle(): Promise<void> }): Promise<void> =>
      inCleanContext(() => each.idle());
    do await Promise.all([this.pending, ...this.executors.all()].map(waitFor));
    while (!this.isIdle);
  }

  /** Aborts and reports every unfinished task. */
  abandon(reason: string): Promise<void> {
    this.abandonNow(reason);
    return Promise.resolve();
  }

  abandonNow(reason: string): void {
    for (const executor of this.executors.all()) executor.abandon(reason);
    this.retrier.abandon(reason);
    this.log.flush();
  }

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
