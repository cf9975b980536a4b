// The undocumented parts of @nestjs/schedule that it takes to share its registry of jobs.

import { MetadataScanner, type DiscoveryService } from '@nestjs/core';

/** The metadata key of `@Cron`, which @nestjs/schedule does not export. */
const CRON_OPTIONS = 'SCHEDULE_CRON_OPTIONS';

type CronOptions = { name?: string } | undefined;

export interface SchedulerRegistry {
  doesExist(type: 'cron', name: string): boolean;
  addCronJob(name: string, job: never): void;
  getCronJobs(): Map<string, unknown>;
}

/** It is found by its class's name, so @nestjs/schedule need not be installed. */
export function findSchedulerRegistry(discovery: DiscoveryService): SchedulerRegistry | undefined {
  return discovery
    .getProviders()
    .filter(({ name }) => name === 'SchedulerRegistry')
    .map(({ instance }) => instance as SchedulerRegistry | undefined)
    .find((instance) => typeof instance?.addCronJob === 'function');
}

/** The methods that have a named `@Cron`. Nest registers them only late in the boot. */
export function* namedCrons(
  discovery: DiscoveryService,
): Iterable<{ name: string; owner: string }> {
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
