import { Module } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost } from '@nestjs/core';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { defineCompanion, FoldedLog } from 'nestjs-async/internal';
import { loadAssets } from './assets.js';
import { readSettings, type DashboardOptions } from './dashboard-options.js';
import { mount, mountPath } from './http/mount.js';
import { dashboardRoutes } from './http/routes.js';
import { batchSection } from './sections/batch-section.js';
import { jobSection } from './sections/job-section.js';
import { processSection } from './sections/process-section.js';
import { queueSection } from './sections/queue-section.js';
import { scheduleSection } from './sections/schedule-section.js';
import type { Section } from './sections/section.js';
import { statusSection } from './sections/status-section.js';
import { storedScheduleSection } from './sections/stored-schedule-section.js';
import { workerSection } from './sections/worker-section.js';
import { workflowSection } from './sections/workflow-section.js';
import { SharedReads } from './shared-reads.js';
import { Formatter } from './text.js';

/** A section for each module that the application uses. */
function sectionsOf(runtime: AsyncRuntime, formatter: Formatter, reads: SharedReads): Section[] {
  const scheduler = runtime.offers.find('scheduler');
  const durable = runtime.offers.find('durable');
  const launcher = runtime.offers.find('batch');
  const sections = [
    processSection(runtime, formatter),
    durable && queueSection(durable.jobs, reads),
    durable && jobSection(durable.jobs, formatter, reads),
    durable && workflowSection(durable.jobs, formatter, reads),
    durable && workerSection(durable.jobs, reads),
    durable && storedScheduleSection(durable.schedules, reads),
    scheduler && scheduleSection(scheduler, reads),
    launcher && batchSection(launcher, formatter, reads),
  ].filter((section) => section !== undefined);
  return [statusSection(sections), ...sections];
}

/** Serves a live page of the application's background work. Import it once. */
@Module({})
export class DashboardModule extends defineCompanion<
  DashboardOptions,
  [HttpAdapterHost, ApplicationConfig]
>({
  name: 'DashboardModule',
  inject: [HttpAdapterHost, ApplicationConfig],
  create(runtime, options, adapterHost, config) {
    const settings = readSettings(options);
    const log = new FoldedLog('DashboardModule');
    runtime.lifecycle.add({
      async init() {
        // A worker or a command that boots the same module has no server, and nothing to record.
        const { httpAdapter } = adapterHost;
        if (!httpAdapter) return;
        const reads = new SharedReads();
        const sections = sectionsOf(runtime, new Formatter(settings), reads);
        const routes = dashboardRoutes(settings, await loadAssets(), sections, reads, log);
        mount(httpAdapter, mountPath(config, settings.path), routes);
      },
      close: () => log.flush(),
    });
    return settings;
  },
}) {}
