import { MetadataScanner, type DiscoveryService } from '@nestjs/core';
import type { Scheduler } from './scheduler.js';

/** The metadata key of `@Cron`, which @nestjs/schedule does not export. */
const CRON_OPTIONS = 'SCHEDULE_CRON_OPTIONS';

type CronOptions = { name?: string } | undefined;

interface Registry {
  doesExist(type: 'cron', name: string): boolean;
  addCronJob(name: string, job: never): void;
  getCronJobs(): Map<string, unknown>;
}

/**
 * Shows the schedules in the `SchedulerRegistry` of @nestjs/schedule, if the application has one.
 * All are listed as cron jobs, because its intervals and timeouts are bare timers with no controls.
 */
export class RegistryBridge {
  #link: { registry: Registry; scheduler: Scheduler } | undefined;

  constructor(private readonly discovery: DiscoveryService) {}

  /** The registry is found by its class's name, so @nestjs/schedule need not be installed. */
  connect(scheduler: Scheduler): void {
    const registry = this.discovery
      .getProviders()
      .filter(({ name }) => name === 'SchedulerRegistry')
      .map(({ instance }) => instance as Registry | undefined)
      .find((instance) => typeof instance?.addCronJob === 'function');
    this.#link = registry && { registry, scheduler };
  }

  /** The methods that have a named `@Cron`. Nest registers them only late in the boot. */
  *namedCrons(): Iterable<{ name: string; owner: string }> {
    if (!this.#link) return;
    const { discovery } = this;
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

  has(name: string): boolean {
    return this.#link?.registry.doesExist('cron', name) ?? false;
  }

  add(name: string): void {
    this.#link?.registry.addCronJob(name, new RegistryEntry(name, this.#link.scheduler) as never);
  }

  remove(name: string): void {
    const entries = this.#link?.registry.getCronJobs();
    if (entries?.get(name) instanceof RegistryEntry) entries.delete(name);
  }
}

/** The members of a `CronJob` that applications use. */
class RegistryEntry {
  readonly #scheduler: Scheduler;

  constructor(
    readonly name: string,
    scheduler: Scheduler,
  ) {
    this.#scheduler = scheduler;
  }

  get isActive(): boolean {
    return this.#scheduler.get(this.name).state === 'scheduled';
  }

  get isCallbackRunning(): boolean {
    return this.#scheduler.get(this.name).running;
  }

  start(): void {
    this.#scheduler.resume(this.name);
  }

  stop(): void {
    this.#scheduler.pause(this.name);
  }

  async fireOnTick(): Promise<void> {
    await this.#scheduler.runNow(this.name);
  }

  setTime({ source, timeZone }: { source: string; timeZone?: string }): void {
    this.#scheduler.reschedule(this.name, { cron: source, zone: timeZone });
  }

  lastDate(): Date | null {
    return this.#scheduler.get(this.name).lastRun?.startedAt ?? null;
  }

  /** A `Date`, with the three conversions of Luxon's `DateTime` that callers go on to use. */
  nextDate(): Date {
    const date = this.#scheduler.get(this.name).nextRun;
    if (!date) throw new Error(`${this.name} has no next run at the moment.`);
    return Object.assign(date, {
      toJSDate: () => new Date(date),
      toMillis: () => date.getTime(),
      toISO: () => date.toISOString(),
    });
  }
}
