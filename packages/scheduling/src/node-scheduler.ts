import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime, DiscoveredProvider } from 'nestjs-async/extension';
import type { LifecycleParticipant, TaskMethod } from 'nestjs-async/extension';
import { FoldedLog, functionOf, HandlerRegistry, parseText } from 'nestjs-async/internal';
import { readOptions, type NameOrigin, type Timer } from 'nestjs-async/internal';
import { LockClient } from './lock/lock-client.js';
import type { ScheduleLock } from './lock/schedule-lock.js';
import type { RegistryBridge } from './registry-bridge.js';
import { ActiveRuns } from './schedule/active-runs.js';
import { watchClock } from './schedule/alarm.js';
import type { JobInfo } from './schedule/schedule-info.js';
import { readScheduleSettings } from './schedule/schedule-settings.js';
import type { OptionSource, ScheduleSettings } from './schedule/schedule-settings.js';
import { functionWork, methodWork, type ScheduleWork } from './schedule/schedule-work.js';
import { Schedule } from './schedule/schedule.js';
import type { ScheduleServices } from './schedule/tick-runner.js';
import { SCHEDULED } from './scheduled.decorator.js';
import { Scheduler } from './scheduler.js';
import { UnknownJobError } from './scheduling-errors.js';
import { triggerOptionParsers } from './scheduling-options.js';
import type { JobOptions, ModuleSettings, TriggerOptions } from './scheduling-options.js';

const NAME_CURE = 'Give each a name of its own.';

/** Holds the application's schedules, and leads them through boot and shutdown. */
export class NodeScheduler extends Scheduler implements LifecycleParticipant {
  readonly #schedules = new HandlerRegistry<Schedule>('scheduled job', NAME_CURE);
  readonly #services: ScheduleServices;
  readonly #isEnabled: boolean;
  /** Set while timers may be armed. */
  #clockWatch: Timer | undefined;

  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly settings: ModuleSettings,
    private readonly bridge: RegistryBridge,
  ) {
    super();
    const { enabled = true, lockStore, lease } = settings;
    this.#isEnabled = enabled && !runtime.isPassive;
    this.#services = {
      runtime,
      locks: lockStore && new LockClient(lockStore, lease),
      activeRuns: new ActiveRuns(),
      log: new FoldedLog('Scheduler'),
    };
    runtime.discovery.onMethod(SCHEDULED, (method, provider) => this.#addMethod(method, provider));
    runtime.lifecycle.add(this);
    runtime.offers.add('scheduler', this);
  }

  list(): JobInfo[] {
    return this.#schedules.all().map((schedule) => schedule.info(this.#isEnabled));
  }

  get(name: string): JobInfo {
    return this.#schedule(name).info(this.#isEnabled);
  }

  has(name: string): boolean {
    return this.#schedules.find(name) !== undefined;
  }

  pause(name: string): void {
    this.#schedule(name).pause();
  }

  resume(name: string): void {
    this.#schedule(name).resume();
  }

  async pauseInCluster(name: string): Promise<void> {
    await this.#pausableLock(name).setPaused(true);
  }

  async resumeInCluster(name: string): Promise<void> {
    await this.#pausableLock(name).setPaused(false);
    this.#schedules.find(name)?.resume();
  }

  async refresh(names: readonly string[] = this.#schedules.names()): Promise<void> {
    await Promise.all(names.flatMap((name) => this.#schedules.find(name)?.lock?.refresh() ?? []));
  }

  runNow(name: string): Promise<unknown> {
    const runner = this.#schedules.find(name)?.runner;
    if (runner) return runner.runNow();
    const unknown = Promise.reject(new UnknownJobError(name, this.#schedules.names()));
    return this.runtime.errors.watch(unknown, { name, executor: undefined, args: [] });
  }

  add(givenName: string, options: JobOptions, givenWork: () => unknown): void {
    const name = parseText(givenName, 'Scheduler.add: the name');
    const owner = `The job '${name}'`;
    const work = functionOf<() => unknown>()(givenWork, `${owner}: the work`);
    const rival = this.#schedules.find(name)?.owner;
    if (rival !== undefined) throw nameClash(owner, rival);
    const workOf = (settings: ScheduleSettings): ScheduleWork =>
      functionWork(this.runtime, owner, settings, work);
    const requestedAt = this.#clockWatch && Date.now();
    this.#add(name, owner, [options, `${owner}: options`], workOf, { requestedAt });
  }

  reschedule(name: string, trigger: TriggerOptions): void {
    const schedule = this.#schedule(name);
    const { owner, settings } = schedule;
    const label = `${owner}: reschedule`;
    readOptions(trigger, triggerOptionParsers, label);
    schedule.reschedule(
      readScheduleSettings(owner, [[trigger, label]], this.settings, settings.options),
    );
  }

  remove(name: string): void {
    this.#schedule(name).stop();
    this.bridge.remove(name);
    this.#schedules.delete(name);
  }

  async init(): Promise<void> {
    if (this.runtime.isPassive) return;
    this.bridge.connect(this);
    for (const { name, owner } of this.bridge.namedCrons()) {
      if (this.has(name)) throw nameClash(this.#schedule(name).owner, owner);
    }
    for (const name of this.#schedules.names()) this.bridge.add(name);
    if (this.#isEnabled) await this.#services.locks?.open();
  }

  start(): void {
    const stray = [...(this.settings.jobs?.keys() ?? [])].find((name) => !this.has(name));
    if (stray !== undefined) {
      throw new AsyncConfigurationError(
        `SchedulingModule.jobs has options for '${stray}', but no job has that name. ` +
          `Known jobs: ${this.#schedules.describeNames()}.`,
      );
    }
    if (!this.#isEnabled) return;
    this.#clockWatch = watchClock(() => {
      for (const schedule of this.#schedules.all()) schedule.onClockJump();
    });
    for (const schedule of this.#schedules.all()) schedule.start();
  }

  stop(): void {
    this.#clockWatch?.cancel();
    this.#clockWatch = undefined;
    for (const schedule of this.#schedules.all()) schedule.stop();
    this.#services.locks?.stop();
  }

  async close(): Promise<void> {
    this.#services.log.flush();
    await this.#services.locks?.close();
  }

  #schedule(name: string): Schedule {
    const schedule = this.#schedules.find(name);
    if (schedule) return schedule;
    throw new UnknownJobError(name, this.#schedules.names());
  }

  #pausableLock(name: string): ScheduleLock {
    const { lock, owner } = this.#schedule(name);
    if (lock?.canPause) return lock;
    const reason = lock ? 'its lock store has no setPaused()' : 'it has no cluster lock';
    throw new AsyncConfigurationError(
      `${owner} cannot be paused for the cluster, because ${reason}. Use pause() on each node.`,
    );
  }

  #addMethod(method: TaskMethod, provider: DiscoveredProvider): void {
    // A thread only runs what it is sent, and may lack the executors that the schedules name.
    if (this.runtime.isPassive) return;
    const label = `${method.name}: @Scheduled`;
    let unnamed = 0;
    for (const given of method.annotations(SCHEDULED)) {
      if (typeof given !== 'object' || given === null) {
        throw new AsyncConfigurationError(`${label} takes options, such as { cron: '@daily' }.`);
      }
      const { name: givenName, ...options } = given;
      const suffix = givenName === undefined && ++unnamed > 1 ? `#${unnamed}` : '';
      const name = parseText(givenName ?? method.name + suffix, `${label}.name`);
      const owner = name === method.name ? name : `${method.name} (job '${name}')`;
      const workOf = (settings: ScheduleSettings): ScheduleWork =>
        methodWork(this.runtime, settings, method, provider);
      const origin = {
        type: method.type,
        isPinned: givenName !== undefined,
        pinWith: '@Scheduled({ name })',
      };
      this.#add(name, owner, [options, label], workOf, { origin });
    }
  }

  #add(
    name: string,
    owner: string,
    inCode: OptionSource,
    workOf: (settings: ScheduleSettings) => ScheduleWork,
    { requestedAt, origin }: { requestedAt?: number; origin?: NameOrigin },
  ): void {
    if (!this.has(name) && this.bridge.has(name)) {
      throw nameClash(owner, 'one in SchedulerRegistry');
    }
    const configured = this.settings.jobs?.get(name) ?? {};
    const inConfiguration = [configured, `${owner}: SchedulingModule.jobs.${name}`] as const;
    const settings = readScheduleSettings(owner, [inCode, inConfiguration], this.settings);
    const work = workOf(settings);
    const schedule = new Schedule(name, owner, settings, work, this.#services, requestedAt);
    // Only a lock stores the name.
    this.#schedules.add(name, schedule, owner, settings.isLocked ? origin : undefined);
    this.bridge.add(name);
    if (this.#clockWatch) schedule.start();
  }
}

function nameClash(owner: string, rival: string): Error {
  return new AsyncConfigurationError(
    `${owner} has the same name as another job: ${rival}. ${NAME_CURE}`,
  );
}
