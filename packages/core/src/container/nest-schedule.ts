// The undocumented parts of @nestjs/schedule that it takes to share its registry of jobs.

import { DiscoveryService, MetadataScanner, type ModulesContainer } from '@nestjs/core';
import { Neighbours } from './neighbours.js';

/** The metadata key of `@Cron`, which @nestjs/schedule does not export. */
const CRON_OPTIONS = 'SCHEDULE_CRON_OPTIONS';

type CronOptions = { name?: string } | undefined;

export interface SchedulerRegistry {
  doesExist(type: 'cron', name: string): boolean;
  addCronJob(name: string, job: never): void;
  /** Its own Map, and no copy. */
  getCronJobs(): Map<string, unknown>;
}

/** It is found by its class's name, so @nestjs/schedule need not be installed. */
export function findSchedulerRegistry(modules: ModulesContainer): SchedulerRegistry | undefined {
  return new Neighbours(modules)
    .named<SchedulerRegistry>(/^SchedulerRegistry$/)
    .find((instance) => typeof instance.addCronJob === 'function');
}

/** The methods that have a named `@Cron`. Nest registers them only late in the boot. */
export function* namedCrons(modules: ModulesContainer): Iterable<{ name: string; owner: string }> {
  const discovery = new DiscoveryService(modules);
  const scanner = new MetadataScanner();
  for (const { instance } of [...discovery.getProviders(), ...discovery.getControllers()]) {
    if (typeof instance !== 'object' || instance === null) continue;
    const prototype = Reflect.getPrototypeOf(instance as object) as Record<string, object>;
    for (const key of scanner.getAllMethodNames(prototype)) {
      const cron = Reflect.getMetadata(CRON_OPTIONS, prototype[key]!) as CronOptions;
      if (!cron?.name) continue;
      yield { name: cron.name, owner: `the @Cron of ${prototype.constructor.name}.${key}` };
    }
  }
}
