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
import { callbackLog } from './log/callback-log.js';
import { FoldedLog } from './log/folded-log.js';
import { MethodDispatcher } from './method/method-dispatcher.js';
import { ProxyFactory } from './method/method-proxy.js';
import { ProviderScanner } from './method/provider-scanner.js';
import { readOptions } from './options/read-options.js';
import { processWide } from './process-wide.js';
import { Retrier } from './retry/retrier.js';
import { abandonedError } from './task/task-errors.js';
import { UncaughtErrors } from './task/uncaught-errors.js';
import { nextTurn } from './time/timers.js';

/** Each is told of every new application, before its first task, so that it misses no event. */
export const runtimeObservers = processWide(
  'runtime-observers',
  () => new Set<(runtime: Runtime) => void>(),
);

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
    this.tasks = new TaskStarter(executors, dispatcher);
    this.lifecycle.add({ close: () => [log, callbackLog].forEach((each) => each.flush()) });

    const proxies = new ProxyFactory((method) => dispatcher.handlerFor(method));
    container.installProxies((value) => proxies.wrap(value));
    runtimeObservers.forEach((observe) => observe(this));
  }

  get isIdle(): boolean {
    return this.pending.isIdle && this.executors.all().every((executor) => executor.isIdle);
  }

  async idle(): Promise<void> {
    // In a task's own context, its executor would refuse to wait for it.
    const waitFor = (each: { idle(): Promise<void> }): Promise<void> =>
      inCleanContext(() => each.idle());
    do await Promise.all([this.pending, ...this.executors.all()].map(waitFor));
    while (!this.isIdle);
  }

  /** Aborts and reports every unfinished task. */
  async abandon(reason: string): Promise<void> {
    // In batches, so that the reports of a long backlog are not all in memory at once.
    const steps = this.#abandonEach(reason);
    for (let count = 1; !steps.next().done; count++) if (count % 1_000 === 0) await nextTurn();
  }

  abandonNow(reason: string): void {
    Array.from(this.#abandonEach(reason));
  }

  shared<Value>(name: string, create: () => Value): Value {
    if (!this.#shared.has(name)) this.#shared.set(name, create());
    return this.#shared.get(name) as Value;
  }

  /** Every provider has been built. */
  wire(): void {
    this.#container.detachNestCallers();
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

  *#abandonEach(reason: string): Generator<void> {
    for (const executor of this.executors.all()) yield* executor.abandon(reason);
    // These calls wait to retry outside of any task, where no signal can reach them.
    for (const wait of this.retrier.waits) wait.end(abandonedError(wait.name, true, reason));
    this.log.flush();
  }
}
