import { Module, type INestApplicationContext, type LogLevel } from '@nestjs/common';
import { ModulesContainer, NestFactory } from '@nestjs/core';
import { AsyncConfigurationError, AsyncModule, type TaskView } from 'nestjs-async';
import { ASYNC, ASYNC_RUNTIME, EMPTY_CONTEXT, runAsTask } from 'nestjs-async/extension';
import type { AsyncRuntime, DiscoveredProvider, TaskMethod } from 'nestjs-async/extension';
import { restoreBuffers } from './cargo.js';
import { loadEntryModule, providesRuntime } from './entry-module.js';
import type { BootReport, BootRequest, Call } from './protocol.js';

interface Target {
  readonly method: TaskMethod;
  readonly provider: DiscoveredProvider;
}

const ALL_LEVELS: LogLevel[] = ['verbose', 'debug', 'log', 'warn', 'error', 'fatal'];

@Module({})
class ThreadRootModule {}

/** The Nest application inside one thread. */
export class ThreadApplication {
  readonly #targets = new Map<string, Target>();
  readonly #methodNames: string[] = [];
  #executor!: string;
  #runtime!: AsyncRuntime;
  #app!: INestApplicationContext;

  async boot({ entry, executor, fallbackOptions, logLevels }: BootRequest): Promise<BootReport> {
    this.#executor = executor;
    const module = await loadEntryModule(entry);
    const core = (await providesRuntime(module)) ? [] : [AsyncModule.forRoot(fallbackOptions)];
    const setUp = {
      provide: Symbol('thread set-up'),
      inject: [ASYNC_RUNTIME, ModulesContainer],
      useFactory: (runtime: AsyncRuntime, modules: ModulesContainer): void => {
        this.#runtime = runtime;
        runtime.discovery.onMethod(ASYNC, (method, provider) => this.#add({ method, provider }));
        runtime.lifecycle.add({ init: () => holdBackNestSchedules(modules) });
      },
    };
    this.#app = await NestFactory.createApplicationContext(
      { module: ThreadRootModule, imports: [...core, module], providers: [setUp] },
      // Each thread would otherwise repeat Nest's account of the modules that it has loaded.
      { abortOnError: false, logger: ['warn', 'error', 'fatal'] },
    );
    this.#app.useLogger(logLevels ?? ALL_LEVELS);
    return { methods: this.#methodNames, propagators: this.#runtime.contexts.names };
  }

  methodNamed(name: string): TaskMethod | undefined {
    return this.#targets.get(name)?.method;
  }

  /** One attempt: the executor in the main thread decides about the next. */
  run(call: Call): unknown {
    const [name, worker, attempt, extras, ...args] = call;
    restoreBuffers(extras?.buffers);
    const target = this.#targets.get(name);
    if (!target) {
      throw new AsyncConfigurationError(
        `${name} is unknown to the threads of executor '${this.#executor}'. It needs ` +
          `@Async('${this.#executor}'), and a provider in the entry module.`,
      );
    }
    const { method, provider } = target;
    const { contexts } = this.#runtime;
    const task = new RemoteTask(name, this.#executor, worker, attempt, args);
    return contexts.run(extras ? contexts.deserialize(extras.context) : EMPTY_CONTEXT, () =>
      runAsTask(Object.assign(task, extras?.task), () =>
        provider.singleton
          ? method.call(provider.singleton, args)
          : provider.resolve().then((instance) => method.call(instance, args)),
      ),
    );
  }

  close(): Promise<void> {
    return this.#app.close();
  }

  #add(target: Target): void {
    if (target.method.executor !== this.#executor) return;
    this.#methodNames.push(target.method.name);
    this.#targets.set(target.method.name, target);
  }
}

/** What `currentTask()` gives in a thread. Logging it does not print the arguments. */
class RemoteTask implements TaskView {
  readonly #args: readonly unknown[];
  #signal: AbortSignal | undefined;

  constructor(
    readonly name: string,
    readonly executor: string,
    readonly worker: string | undefined,
    readonly attempt: number,
    args: readonly unknown[],
  ) {
    this.#args = args;
  }

  get args(): readonly unknown[] {
    return this.#args;
  }

  /** It never aborts: the whole thread is ended instead. */
  get signal(): AbortSignal {
    return (this.#signal ??= new AbortController().signal);
  }
}

/**
 * Plain `@Cron`, `@Interval` and `@Timeout` would otherwise run once more for each thread.
 * The class that starts them is not exported by @nestjs/schedule, so it is found by its name.
 */
function holdBackNestSchedules(modules: ModulesContainer): void {
  for (const module of modules.values()) {
    for (const { name, instance } of module.providers.values()) {
      if (name !== 'SchedulerOrchestrator') continue;
      Object.assign(instance as object, { onApplicationBootstrap: () => {} });
    }
  }
}
