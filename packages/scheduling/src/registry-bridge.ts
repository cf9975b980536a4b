import type { ModulesContainer } from '@nestjs/core';
import { findSchedulerRegistry, namedCrons, type SchedulerRegistry } from 'nestjs-async/internal';
import type { Scheduler } from './scheduler.js';

/**
 * Shows the schedules in the `SchedulerRegistry` of @nestjs/schedule, if the application has one.
 * All are listed as cron jobs, because its intervals and timeouts are bare timers with no controls.
 */
export class RegistryBridge {
  #link: { registry: SchedulerRegistry; scheduler: Scheduler } | undefined;

  constructor(private readonly modules: ModulesContainer) {}

  connect(scheduler: Scheduler): void {
    const registry = findSchedulerRegistry(this.modules);
    this.#link = registry && { registry, scheduler };
  }

  namedCrons(): Iterable<{ name: string; owner: string }> {
    return this.#link ? namedCrons(this.modules) : [];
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
