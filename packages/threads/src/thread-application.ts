import { Module, type INestApplicationContext, type LogLevel } from '@nestjs/common';
import { ModulesContainer, NestFactory } from '@nestjs/core';
import { AsyncConfigurationError, AsyncModule } from 'nestjs-async';
import type { AsyncModuleOptions, ExecutorOptions, TaskView } from 'nestjs-async';
import { ASYNC, ASYNC_RUNTIME, EMPTY_CONTEXT, runAsTask } from 'nestjs-async/internal';
import { disableNestSchedules, importsProvider, passiveApplication } from 'nestjs-async/internal';
import type { AsyncRuntime, DiscoveredProvider, TaskJob, TaskMethod } from 'nestjs-async/extension';
import { restoreBuffers } from './clone-check.js';
import { loadEntryModule } from './entry-module.js';
import type { ApplicationOutline, BootReport, BootRequest, Call } from './protocol.js';
import { methodRegistry } from './thread-wiring.js';

interface Target {
  readonly method: TaskMethod;
  readonly provider: DiscoveredProvider;
}

/** Each thread would otherwise repeat Nest's account of the modules that it has loaded. */
const BOOT_LEVELS: LogLevel[] = ['warn', 'error', 'fatal'];

/** Where every copy of @opentelemetry/api keeps what an SDK has registered. */
const OPEN_TELEMETRY = Symbol.for('opentelemetry.js.api.1');

@Module({})
class ThreadRootModule {}

/** The Nest application inside one thread. */
export class ThreadApplication {
  readonly #targets = methodRegistry<Target>();
  #executor!: string;
  #runtime!: AsyncRuntime;
  #app!: INestApplicationContext;

  async boot({ entry, executor, outline, logLevels }: BootRequest): Promise<BootReport> {
    this.#executor = executor;
    const module = await loadEntryModule(entry);
    const hasCore = await importsProvider(module, ASYNC_RUNTIME);
    const core = hasCore ? [] : [AsyncModule.forRoot(optionsFrom(outline))];
    const setUp = {
      provide: Symbol('thread set-up'),
      inject: [ASYNC_RUNTIME, ModulesContainer],
      useFactory: (runtime: AsyncRuntime, modules: ModulesContainer): void => {
        this.#runtime = runtime;
        runtime.discovery.onMethod(ASYNC, (method, provider) => {
          if (method.executor !== executor) return;
          this.#targets.add(method.name, { method, provider }, method.type.name);
        });
        runtime.lifecycle.add({ init: () => disableNestSchedules(modules) });
      },
    };
    this.#app = await NestFactory.createApplicationContext(
      {
        module: ThreadRootModule,
        imports: [...core, module],
        providers: [setUp, passiveApplication],
      },
      { abortOnError: false, logger: BOOT_LEVELS.filter((level) => logLevels.includes(level)) },
    );
    this.#app.useLogger(logLevels);
    const sdk = Reflect.get(globalThis, OPEN_TELEMETRY) as { trace?: unknown } | undefined;
    return {
      methods: this.#targets.names(),
      propagators: this.#runtime.contexts.names,
      isTraced: sdk?.trace !== undefined,
    };
  }

  methodNamed(name: string): TaskMethod | undefined {
    return this.#targets.find(name)?.method;
  }

  /** One attempt: the executor in the main thread decides about the next. */
  run(call: Call, job?: TaskJob): unknown {
    const [name, worker, attempt, extras, ...args] = call;
    restoreBuffers(extras?.buffers);
    const target = this.#targets.find(name);
    if (!target) {
      throw new AsyncConfigurationError(
        `${name} is unknown to the threads of executor '${this.#executor}'. It needs ` +
          `@Async('${this.#executor}'), and a provider in the entry module.`,
      );
    }
    const { method, provider } = target;
    const { contexts } = this.#runtime;
    const task = new RemoteTask(name, this.#executor, worker, attempt, args);
    const body = (): unknown =>
      provider.singleton
        ? method.call(provider.singleton, args)
        : provider.resolve().then((instance) => method.call(instance, args));
    return contexts.run(extras ? contexts.deserialize(extras.context) : EMPTY_CONTEXT, () =>
      runAsTask(Object.assign(task, extras?.task), body, job),
    );
  }

  close(): Promise<void> {
    return this.#app.close();
  }
}

/** Thread pools are among the executors, because a provider of the entry may inject one. */
function optionsFrom({ executors, shutdownTimeout }: ApplicationOutline): AsyncModuleOptions {
  const backend = (): never => {
    throw new Error('A thread starts no threads of its own.');
  };
  const entries = executors.map(({ name, limits, hasBackend }): [string, ExecutorOptions] => [
    name,
    hasBackend ? { ...limits, backend } : limits,
  ]);
  return { executors: Object.fromEntries(entries), shutdownTimeout };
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
