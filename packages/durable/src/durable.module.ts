import { ConfigurableModuleBuilder, Global, Module } from '@nestjs/common';
import { AsyncRuntime } from 'nestjs-async/extension';
import { runtimeProvider } from 'nestjs-async/internal';
import { DurableEngine } from './durable-engine.js';
import { DurableJobs } from './durable-jobs.js';
import { readSettings, type DurableModuleOptions } from './durable-options.js';

/** Lets other entry points inject `DurableJobs` without loading this one. */
const DURABLE_JOBS = Symbol.for('nestjs-async:DurableJobs');

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<DurableModuleOptions>().setClassMethodName('forRoot').build();

/** Global. Import it once, with `forRoot` or `forRootAsync`. */
@Global()
@Module({
  providers: [
    runtimeProvider('DurableModule'),
    {
      provide: DurableJobs,
      inject: [AsyncRuntime, { token: MODULE_OPTIONS_TOKEN, optional: true }],
      useFactory: (runtime: AsyncRuntime, options?: DurableModuleOptions) =>
        DurableEngine.of(runtime, readSettings(options ?? {})),
    },
    { provide: DURABLE_JOBS, useExisting: DurableJobs },
  ],
  exports: [DurableJobs, DURABLE_JOBS],
})
export class DurableModule extends ConfigurableModuleClass {}
