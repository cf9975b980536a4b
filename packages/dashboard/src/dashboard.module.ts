import { ConfigurableModuleBuilder, Inject, Module, Optional } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost } from '@nestjs/core';
import { AsyncConfigurationError } from 'nestjs-async';
import type { JobLauncher } from 'nestjs-async/batch';
import type { DurableJobs } from 'nestjs-async/durable';
import { AsyncRuntime } from 'nestjs-async/extension';
import { runtimeProvider } from 'nestjs-async/internal';
import { loadAssets } from './assets.js';
import { readSettings, type DashboardOptions } from './dashboard-options.js';
import { mount, mountPath } from './http/mount.js';
import { dashboardRoutes } from './http/routes.js';
import { batchSection } from './sections/batch-section.js';
import { durableSection } from './sections/durable-section.js';
import { processSection } from './sections/process-section.js';
import { scheduleSection } from './sections/schedule-section.js';
import { TaskText } from './task-text.js';

const configurable = new ConfigurableModuleBuilder<DashboardOptions>()
  .setClassMethodName('forRoot')
  .build();

/** Serves a live page of the application's background work. Import it once. */
@Module({ providers: [runtimeProvider('DashboardModule')] })
export class DashboardModule extends configurable.ConfigurableModuleClass {
  constructor(
    runtime: AsyncRuntime,
    adapterHost: HttpAdapterHost,
    config: ApplicationConfig,
    @Optional() @Inject(configurable.MODULE_OPTIONS_TOKEN) options: DashboardOptions | undefined,
    @Optional() @Inject(Symbol.for('nestjs-async:DurableJobs')) jobs: DurableJobs | undefined,
    @Optional() @Inject(Symbol.for('nestjs-async:JobLauncher')) launcher: JobLauncher | undefined,
  ) {
    super();
    const settings = readSettings(options);
    // Two could differ in `authorize`, and neither may quietly win.
    if (runtime.shared('dashboard', () => this) !== this) {
      throw new AsyncConfigurationError(
        'DashboardModule is imported twice. Keep one forRoot or forRootAsync, in the root module.',
      );
    }

    runtime.lifecycle.add({
      async init() {
        // A worker or a command that boots the same module has no server, and nothing to record.
        const { httpAdapter } = adapterHost;
        if (!httpAdapter) return;
        const text = new TaskText(settings.formatArguments);
        const scheduler = runtime.offers.find('scheduler');
        const sections = [
          processSection(runtime, text),
          scheduler && scheduleSection(scheduler),
          jobs && durableSection(jobs, text),
          launcher && batchSection(launcher, text),
        ].filter((section) => section !== undefined);
        const routes = dashboardRoutes(settings, await loadAssets(), sections);
        mount(httpAdapter, mountPath(config, settings.path), routes);
      },
    });
  }
}
