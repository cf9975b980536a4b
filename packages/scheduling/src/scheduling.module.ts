import { ConfigurableModuleBuilder, Module } from '@nestjs/common';
import type { DynamicModule } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { AsyncConfigurationError } from 'nestjs-async';
import { AsyncRuntime } from 'nestjs-async/extension';
import { runtimeProvider } from 'nestjs-async/internal';
import { JobScheduler } from './job-scheduler.js';
import { RegistryBridge } from './registry-bridge.js';
import { Scheduler } from './scheduler.js';
import { readModuleOptions, type SchedulingModuleOptions } from './scheduling-options.js';

/** For companions that inject the scheduler without loading this entry point. */
const SCHEDULER = Symbol.for('nestjs-async:Scheduler');

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<SchedulingModuleOptions>()
    .setClassMethodName('forRoot')
    .setExtras({}, withScheduler)
    .build();

/** Global. Import it once, with `forRoot` or `forRootAsync`, beside `ScheduleModule.forRoot()`. */
@Module({})
export class SchedulingModule extends ConfigurableModuleClass {
  static override forRoot(options: SchedulingModuleOptions = {}): DynamicModule {
    return super.forRoot(options);
  }
}

async function createScheduler(
  runtime: AsyncRuntime,
  options: SchedulingModuleOptions,
  moduleRef: ModuleRef,
): Promise<Scheduler> {
  // Picking one of the two would drop the other's options, and with them perhaps the lock store.
  if (++runtime.shared('scheduling', () => ({ imports: 0 })).imports > 1) {
    throw new AsyncConfigurationError(
      'SchedulingModule.forRoot() or forRootAsync() is imported twice. It is global: ' +
        'keep one, in the root module.',
    );
  }
  const settings = readModuleOptions(options);
  return new JobScheduler(runtime, settings, await RegistryBridge.load(moduleRef));
}

function withScheduler(module: DynamicModule): DynamicModule {
  return {
    ...module,
    global: true,
    providers: [
      ...(module.providers ?? []),
      runtimeProvider('SchedulingModule'),
      {
        provide: Scheduler,
        inject: [AsyncRuntime, MODULE_OPTIONS_TOKEN, ModuleRef],
        useFactory: createScheduler,
      },
      { provide: SCHEDULER, useExisting: Scheduler },
    ],
    exports: [Scheduler, SCHEDULER],
  };
}
