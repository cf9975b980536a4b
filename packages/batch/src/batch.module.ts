import { ConfigurableModuleBuilder, Global, Module } from '@nestjs/common';
import { AsyncConfigurationError } from 'nestjs-async';
import { AsyncRuntime } from 'nestjs-async/extension';
import { runtimeProvider } from 'nestjs-async/internal';
import { openDatabase } from 'nestjs-async/internal/sql';
import { parseBatchOptions } from './batch-options.js';
import type { BatchModuleOptions } from './batch-options.js';
import { DatabaseJobLauncher } from './job/database-job-launcher.js';
import { JobLauncher } from './job/job-launcher.js';

const JOB_LAUNCHER = Symbol.for('nestjs-async:JobLauncher');

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<BatchModuleOptions>().setClassMethodName('forRoot').build();

/** An application has one launcher, however often it imports the module. */
function launcherOf(runtime: AsyncRuntime, options?: BatchModuleOptions): Promise<JobLauncher> {
  if (!options) {
    throw new AsyncConfigurationError(
      'BatchModule is imported without options. It is global: import it once, as ' +
        'BatchModule.forRoot({ database }) or with forRootAsync.',
    );
  }
  const settings = parseBatchOptions(options);
  const first = runtime.shared('job-launcher', () => ({
    settings,
    launcher: openDatabase(settings.database, 'BatchModule').then(
      (database) => new DatabaseJobLauncher(runtime, database, settings),
    ),
  }));
  const names = ['database', 'transaction', 'lease'] as const;
  const different = names.find((name) => first.settings[name] !== settings[name]);
  if (!different) return first.launcher;
  throw new AsyncConfigurationError(
    `BatchModule is imported twice, with a different '${different}'. It is global: import it once.`,
  );
}

/** Global. Import it once, with `forRoot` or `forRootAsync`. */
@Global()
@Module({
  providers: [
    runtimeProvider('BatchModule'),
    {
      provide: JobLauncher,
      inject: [AsyncRuntime, { token: MODULE_OPTIONS_TOKEN, optional: true }],
      useFactory: launcherOf,
    },
    { provide: JOB_LAUNCHER, useExisting: JobLauncher },
  ],
  exports: [JobLauncher, JOB_LAUNCHER],
})
export class BatchModule extends ConfigurableModuleClass {}
