import type { Type } from '@nestjs/common';
import { MetadataScanner, ModulesContainer, type ModuleRef } from '@nestjs/core';
import { AsyncConfigurationError } from 'nestjs-async';
import { loadPeer } from 'nestjs-async/internal';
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
 * Shows the jobs in the `SchedulerRegistry` of @nestjs/schedule. All are among its cron jobs,
 * because its intervals and timeouts are bare timers, which can be neither asked nor restarted.
 */
export class RegistryBridge {
  #link: { registry: Registry; scheduler: Scheduler } | undefined;

  private constructor(
    private readonly moduleRef: ModuleRef,
    private readonly registryClass: Type<Registry>,
  ) {}

  static async load(moduleRef: ModuleRef): Promise<RegistryBridge> {
    const { SchedulerRegistry } = await loadPeer(
      'SchedulingModule',
      '@nestjs/schedule (with Nest 11: @nestjs/schedule@6)',
      () => import('@nestjs/schedule'),
    );
    return new RegistryBridge(moduleRef, SchedulerRegistry);
  }

  connect(scheduler: Scheduler): void {
    try {
      this.#link = {
        scheduler,
        registry: this.moduleRef.get(this.registryClass, { strict: false }),
      };
    } catch (cause) {
      throw new AsyncConfigurationError(
        'SchedulingModule needs ScheduleModule. Add ScheduleModule.forRoot(), from ' +
          "@nestjs/schedule, to the application's imports.",
        { cause },
      );
    }
  }

  /** The methods that have a named `@Cron`. Nest registers them only late in the boot. */
  *namedCrons(): Iterable<{ name: string; owner: string }> {
    const scanner = new MetadataScanner();
    for (const module of this.moduleRef.get(ModulesContainer, { strict: false }).values()) {
      for (const { instance } of [...module.providers.values(), ...module.controllers.values()]) {
        if (typeof instance !== 'object' || instance === null) continue;
        const prototype = Reflect.getPrototypeOf(instance) as Record<string, object>;
        for (const key of scanner.getAllMethodNames(prototype)) {
          const cron = Reflect.getMetadata(CRON_OPTIONS, prototype[key]!) as CronOptions;
          if (!cron?.name) continue;
          yield { name: cron.name, owner: `the @Cron of ${prototype.constructor.name}.${key}` };
        }
      }
    }
  }

  ownerOf(name: string): string | undefined {
    return this.#link?.registry.doesExist('cron', name) ? 'one in SchedulerRegistry' : undefined;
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
