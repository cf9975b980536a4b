import { AsyncConfigurationError } from 'nestjs-async';
import { functionOf, parseText, quoted, readOptions, threadRole } from 'nestjs-async/internal';
import type { AsyncRuntime, LifecycleParticipant } from 'nestjs-async/extension';
import type { Timer } from 'nestjs-async/internal';
import type { DiscoveredProvider, TaskMethod } from 'nestjs-async/extension';
import { watchClock } from './job/alarm.js';
import type { JobInfo } from './job/job-info.js';
import type { JobServices } from './job/job-runner.js';
import { readJobSettings, type JobSettings, type OptionSource } from './job/job-settings.js';
import { functionWork, methodWork, type JobWork } from './job/job-work.js';
import { ScheduledJob } from './job/scheduled-job.js';
import { Turns } from './job/turns.js';
import { ClusterLocks } from './lock/cluster-locks.js';
import type { RegistryBridge } from './registry-bridge.js';
import { SCHEDULED } from './scheduled.decorator.js';
import { Scheduler } from './scheduler.js';
import { UnknownJobError } from './scheduling-errors.js';
import { triggerOptionParsers } from './scheduling-options.js';
import type { JobOptions, ModuleSettings, TriggerOptions } from './scheduling-options.js';

/** Holds the application's jobs, and leads them through boot and shutdown. */
export class JobScheduler extends Scheduler implements LifecycleParticipant {
  readonly #jobs = new Map<string, ScheduledJob>();
  readonly #services: JobServices;
  readonly #isEnabled: boolean;
  /** Set while timers may be armed. */
  #clockWatch: Timer | undefined;

  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly settings: ModuleSettings,
    private readonly registry: RegistryBridge,
  ) {
    super();
    const { enabled = true, lockStore, lease } = settings;
    const locks = lockStore && new ClusterLocks(runtime, lockStore, lease);
    this.#isEnabled = enabled && !threadRole.isPoolThread;
    this.#services = { runtime, locks, turns: new Turns() };
    runtime.discovery.onMethod(SCHEDULED, (method, provider) => this.#addMethod(method, provider));
    runtime.lifecycle.add(this);
  }

  list(): JobInfo[] {
    return Array.from(this.#jobs.values(), (job) => job.info(this.#isEnabled));
  }

  get(name: string): JobInfo {
    return this.#job(name).info(this.#isEnabled);
  }

  has(name: string): boolean {
    return this.#jobs.has(name);
  }

  pause(name: string): void {
    this.#job(name).pause();
  }

  resume(name: string): void {
    this.#job(name).resume();
  }

  runNow(name: string): Promise<unknown> {
    const runner = this.#jobs.get(name)?.runner;
    if (runner) return runner.runNow();
    const unknown = Promise.reject(new UnknownJobError(name, this.#jobs.keys()));
    return this.runtime.errors.watch(unknown, { name, executor: undefined, args: [] });
  }

  add(givenName: string, options: JobOptions, givenWork: () => unknown): void {
    const name = parseText(givenName, 'Scheduler.add: the name');
    const owner = `The job '${name}'`;
    const work = functionOf<() => unknown>()(givenWork, `${owner}: the work`);
    this.#add(name, owner, [options, `${owner}: options`], (settings) =>
      functionWork(this.runtime, owner, settings, work),
    );
  }

  reschedule(name: string, trigger: TriggerOptions): void {
    const job = this.#job(name);
    const label = `${job.owner}: reschedule`;
    readOptions(trigger, triggerOptionParsers, label);
    const { options } = job.settings;
    job.reschedule(readJobSettings(job.owner, [[trigger, label]], this.settings, options));
  }

  remove(name: string): void {
    this.#job(name).stop();
    this.registry.remove(name);
    this.#jobs.delete(name);
  }

  async init(): Promise<void> {
    if (threadRole.isPoolThread) return;
    this.registry.connect(this);
    for (const { name, owner } of this.registry.namedCrons()) {
      if (this.has(name)) throw nameClash(this.#job(name).owner, owner);
    }
    for (const name of this.#jobs.keys()) this.registry.add(name);
    if (this.#isEnabled) await this.#services.locks?.open();
  }

  start(): void {
    const stray = [...(this.settings.jobs?.keys() ?? [])].find((name) => !this.has(name));
    if (stray !== undefined) {
      throw new AsyncConfigurationError(
        `SchedulingModule.jobs has options for '${stray}', but no job has that name. ` +
          `Known jobs: ${quoted(this.#jobs.keys()) || 'none'}.`,
      );
    }
    if (!this.#isEnabled) return;
    this.#clockWatch = watchClock(() => this.#jobs.forEach((job) => job.onClockJump()));
    this.#jobs.forEach((job) => job.start());
  }

  stop(): void {
    this.#clockWatch?.cancel();
    this.#clockWatch = undefined;
    this.#jobs.forEach((job) => job.stop());
  }

  async close(): Promise<void> {
    await this.#services.locks?.close();
  }

  #job(name: string): ScheduledJob {
    const job = this.#jobs.get(name);
    if (job) return job;
    throw new UnknownJobError(name, this.#jobs.keys());
  }

  #addMethod(method: TaskMethod, provider: DiscoveredProvider): void {
    // A thread only runs what it is sent, and may lack the executors that the jobs name.
    if (threadRole.isPoolThread) return;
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
      this.#add(name, owner, [options, label], (settings) =>
        methodWork(this.runtime, settings, method, provider),
      );
    }
  }

  #add(
    name: string,
    owner: string,
    inCode: OptionSource,
    workOf: (settings: JobSettings) => JobWork,
  ): void {
    const rival = this.#jobs.get(name)?.owner ?? this.registry.ownerOf(name);
    if (rival !== undefined) throw nameClash(owner, rival);
    const configured = this.settings.jobs?.get(name) ?? {};
    const inConfiguration = [configured, `${owner}: SchedulingModule.jobs.${name}`] as const;
    const settings = readJobSettings(owner, [inCode, inConfiguration], this.settings);
    const job = new ScheduledJob(name, owner, settings, workOf(settings), this.#services);
    this.#jobs.set(name, job);
    this.registry.add(name);
    if (this.#clockWatch) job.start();
  }
}

function nameClash(owner: string, rival: string): Error {
  return new AsyncConfigurationError(
    `${owner} has the same name as another job: ${rival}. Give each a name of its own.`,
  );
}
