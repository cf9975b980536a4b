import { ConfigurableModuleBuilder, Module } from '@nestjs/common';
import type {
  ConfigurableModuleAsyncOptions,
  DynamicModule,
  FactoryProvider,
} from '@nestjs/common';
import type { AsyncModuleOptions } from './async-options.js';
import { ASYNC_RUNTIME, AsyncRuntime, requireRuntime } from './async-runtime.js';
import { canaryProviders } from './container/canary.js';
import { earlyProvider, type NestContainer } from './container/nest-container.js';
import { TaskEvents } from './events/task-events.js';
import {
  DEFAULT_EXECUTOR,
  getExecutorToken,
  requestedExecutors,
} from './executor/executor-token.js';
import { TaskExecutor } from './executor/task-executor.js';
import { AsyncBootModule } from './lifecycle/boot.module.js';
import { AsyncShutdownModule } from './lifecycle/shutdown.module.js';
import { Runtime } from './runtime.js';

const UNCONFIGURED_RUNTIME = Symbol('unconfigured runtime');

const WITHOUT_FOR_ROOT =
  'AsyncModule is imported without forRoot. It is global: import it once, as ' +
  'AsyncModule.forRoot() or with forRootAsync.';

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<AsyncModuleOptions>().setClassMethodName('forRoot').build();

/** Global. Import it once, with `forRoot` or `forRootAsync`. */
@Module({ providers: [requireRuntime(WITHOUT_FOR_ROOT)] })
export class AsyncModule extends ConfigurableModuleClass {
  static override forRoot(options: AsyncModuleOptions = {}): DynamicModule {
    return withRuntime(super.forRoot(options), Object.keys(options.executors ?? {}));
  }

  static override forRootAsync(
    options: ConfigurableModuleAsyncOptions<AsyncModuleOptions>,
  ): DynamicModule {
    return withRuntime(super.forRootAsync(options), []);
  }
}

function createRuntime(container: NestContainer): Runtime {
  container.orderHooks(AsyncBootModule, AsyncShutdownModule);
  return new Runtime(container);
}

function fromRuntime(
  provide: FactoryProvider['provide'],
  useFactory: (runtime: Runtime) => unknown,
): FactoryProvider {
  return { provide, useFactory, inject: [ASYNC_RUNTIME] };
}

function withRuntime(module: DynamicModule, knownExecutors: string[]): DynamicModule {
  const exported = (): FactoryProvider[] => [
    {
      provide: ASYNC_RUNTIME,
      inject: [UNCONFIGURED_RUNTIME, MODULE_OPTIONS_TOKEN],
      useFactory: (runtime: Runtime, options: AsyncModuleOptions) => runtime.configure(options),
    },
    fromRuntime(Runtime, (runtime) => runtime),
    fromRuntime(TaskEvents, ({ events }) => events),
    fromRuntime(TaskExecutor, ({ executors }) => executors.find(DEFAULT_EXECUTOR)),
    ...Array.from(new Set([DEFAULT_EXECUTOR, ...knownExecutors, ...requestedExecutors]), (name) =>
      fromRuntime(getExecutorToken(name), ({ executors }) => executors.find(name)),
    ),
  ];
  return {
    module: module.module,
    global: true,
    imports: [...(module.imports ?? []), AsyncBootModule, AsyncShutdownModule],
    // Nest reads these when it scans, and by then every @InjectExecutor has been evaluated.
    get providers() {
      const runtime = earlyProvider(UNCONFIGURED_RUNTIME, createRuntime);
      return [...canaryProviders, runtime, ...(module.providers ?? []), ...exported()];
    },
    get exports() {
      return [AsyncRuntime, ...exported().map(({ provide }) => provide)];
    },
  };
}
