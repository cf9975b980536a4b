import { currentTask, TaskAbandonedError, TaskRejectedError } from 'nestjs-async';
import type { TaskDetails, TaskInfo } from 'nestjs-async';
import type { AsyncRuntime, StartedTask } from 'nestjs-async/extension';
import { EMPTY_CONTEXT, sleep, type FoldedLog } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';
import type { LockClient } from '../lock/lock-client.js';
import type { HeldLock, LockResult, ScheduleLock } from '../lock/schedule-lock.js';
import { anyTime, type TickRule } from '../lock/tick-rules.js';
import type { ActiveRuns } from './active-runs.js';
import type { JobRun } from './schedule-info.js';
import type { ScheduleWork } from './schedule-work.js';

/** What all the schedules of one application share. */
export interface ScheduleServices {
  readonly runtime: AsyncRuntime;
  readonly activeRuns: ActiveRuns;
  readonly locks: LockClient | undefined;
  readonly log: FoldedLog;
}

export interface Tick {
  readonly scheduledFor: number;
  readonly rule: TickRule;
  /** Whether it could still run at that instant, if the lock store fails until then. */
  readonly isWantedAt: (instant: number) => boolean;
  /** The lock store has answered, and should be asked again in this many milliseconds. */
  onNextIn(millis: number): void;
}

/** How often `runNow` asks whether the run on another node has ended. */
const POLL_MILLIS = 250;

const UNLOCKED: LockResult = { mayRun: true };

/** Takes a tick that is due through the lock and its task, up to the real end of the run. */
export class TickRunner {
  lastRun: JobRun | undefined;
  #running = 0;
  #acquiring = 0;

  constructor(
    private readonly name: string,
    private readonly options: { readonly overlap?: boolean; readonly timeout?: number },
    private readonly work: ScheduleWork,
    private readonly lock: ScheduleLock | undefined,
    private readonly services: ScheduleServices,
    /** Called when a run is over, and when a tick has ended without one. */
    private readonly onEnd: (hasRun: boolean) => void,
  ) {}

  get isRunning(): boolean {
    return this.#running > 0;
  }

  get isBusy(): boolean {
    return this.#running + this.#acquiring > 0;
  }

  /** Whether a run on this node keeps another from starting. */
  get isBlocked(): boolean {
    return !this.options.overlap && this.services.activeRuns.has(this.name);
  }

  /** It never rejects: a failure goes to `onUncaughtError`. */
  async runTick(tick: Tick): Promise<LockResult | undefined> {
    const endPending = this.services.runtime.pending.begin(this.name);
    // With no lock there is no await, so the run is registered before another timer can fire.
    const result = this.lock ? await this.#acquire(tick) : UNLOCKED;
    if (result?.nextIn !== undefined) tick.onNextIn(result.nextIn);
    if (result?.mayRun) {
      const { scheduledFor = tick.scheduledFor, held } = result;
      await this.#run(scheduledFor, held).catch((error: unknown) => {
        // Shutdown has reported what it abandoned.
        if (!(error instanceof TaskAbandonedError)) this.#report(error, scheduledFor, held);
      });
    } else {
      this.onEnd(false);
    }
    endPending();
    return result;
  }

  runNow(): Promise<unknown> {
    const { errors, pending } = this.services.runtime;
    return errors.watch(pending.track(this.name, this.#waitAndRun()), this.#taskInfo);
  }

  /** However often the store is tried, a tick reports only its first failure. */
  async #acquire({ rule, isWantedAt, scheduledFor }: Tick): Promise<LockResult | undefined> {
    let isReported = false;
    const report = (error: unknown): void => {
      if (!isReported) this.#report(error, scheduledFor);
      isReported = true;
    };
    this.#acquiring++;
    try {
      return await this.lock!.acquire(rule, { isWantedAt, onRetry: report });
    } catch (error) {
      if (isReported) this.services.log.warn('tick given up', messageOf(error));
      report(error);
      return undefined;
    } finally {
      this.#acquiring--;
    }
  }

  async #waitAndRun(): Promise<unknown> {
    const { name, services } = this;
    const refusal = (reason: string): Error =>
      new TaskRejectedError(name, this.work.executor, reason);
    if (this.isBlocked && currentTask()?.name === name) {
      throw refusal('runNow was called from a run of the same job, and would wait for itself');
    }
    for (;;) {
      if (services.runtime.lifecycle.isShuttingDown) {
        throw refusal('the application is shutting down');
      }
      if (this.isBlocked) {
        await services.activeRuns.ended(name);
        continue;
      }
      const { mayRun, held } = this.lock ? await this.lock.acquire(anyTime) : UNLOCKED;
      if (mayRun) return this.#run(Date.now(), held);
      await sleep(POLL_MILLIS);
    }
  }

  /** A timeout or an abort rejects at once, but the lock is held until the body has ended. */
  async #run(tick: number, held: HeldLock | undefined): Promise<unknown> {
    const { runtime, activeRuns } = this.services;
    const started: JobRun = {
      scheduledFor: new Date(tick),
      startedAt: new Date(),
      outcome: 'running',
    };
    const record = (end: Pick<JobRun, 'outcome' | 'error'>): void => {
      if (this.lastRun === started) this.lastRun = { ...started, ...end, endedAt: new Date() };
    };
    const endPending = runtime.pending.begin(this.name);
    const endRun = activeRuns.add(this.name);
    let task: StartedTask | undefined;
    const finish = async (): Promise<void> => {
      await task?.ended;
      await held?.release();
      this.#running--;
      endRun();
      this.onEnd(true);
      endPending();
    };

    this.lastRun = started;
    this.#running++;
    try {
      const work = this.work.resolve();
      // After even one await, fake timers would start the run a millisecond past its tick.
      task = runtime.tasks.start(work instanceof Promise ? await work : work, {
        name: this.name,
        executor: this.work.executor,
        timeout: this.options.timeout,
        details: detailsOf(tick, held),
        lease: held?.lease,
        context: EMPTY_CONTEXT,
      });
      const result = await task.result;
      record({ outcome: 'completed' });
      await finish();
      return result;
    } catch (error) {
      record({ outcome: 'failed', error });
      void finish();
      throw error;
    }
  }

  #report(error: unknown, tick: number, held?: HeldLock): void {
    this.services.runtime.errors.report(error, { ...this.#taskInfo, ...detailsOf(tick, held) });
  }

  get #taskInfo(): TaskInfo {
    return { name: this.name, executor: this.work.executor, args: [] };
  }
}

function detailsOf(tick: number, held: HeldLock | undefined): TaskDetails {
  return { scheduledFor: new Date(tick), ...(held && { fencingToken: held.token }) };
}
