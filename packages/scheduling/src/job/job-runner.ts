import { currentTask, TaskAbandonedError, TaskRejectedError } from 'nestjs-async';
import type { TaskDetails, TaskInfo } from 'nestjs-async';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { EMPTY_CONTEXT, sleep } from 'nestjs-async/internal';
import { anyTime, type ClaimRule } from '../lock/claim-rules.js';
import type { Claim, ClusterLocks } from '../lock/cluster-locks.js';
import type { Lease } from '../lock/lease.js';
import type { JobRun } from './job-info.js';
import type { JobSettings } from './job-settings.js';
import type { JobWork } from './job-work.js';
import type { Turns } from './turns.js';

/** What all the jobs of one application share. */
export interface JobServices {
  readonly runtime: AsyncRuntime;
  readonly turns: Turns;
  readonly locks: ClusterLocks | undefined;
}

export interface TickPlan {
  readonly scheduledFor: number;
  readonly rule: ClaimRule;
  /** The cluster has answered, and wants to be asked again in this many milliseconds. */
  onNextIn?(millis: number): void;
}

/** How often `runNow` asks whether the run on another node has ended. */
const POLL_MILLIS = 250;

const UNLOCKED: Claim = { isGranted: true };

/** Takes one job from "it is due" to the real end of its run: the turn, the lock and the task. */
export class JobRunner {
  lastRun: JobRun | undefined;
  #running = 0;

  constructor(
    private readonly name: string,
    private readonly settings: Pick<JobSettings, 'options' | 'isLocked'>,
    private readonly work: JobWork,
    private readonly services: JobServices,
    /** Called when a run, or an attempt to claim one, is over. */
    private readonly onTurnEnd: (hasRun: boolean) => void,
  ) {}

  get isRunning(): boolean {
    return this.#running > 0;
  }

  get isBlocked(): boolean {
    return !this.settings.options.overlap && this.services.turns.isTaken(this.name);
  }

  /**
   * It never rejects: a failure goes to `onUncaughtError`.
   *
   * @returns the answer to the claim, unless the store failed
   */
  async runTick(plan: TickPlan): Promise<Claim | undefined> {
    const { runtime, turns } = this.services;
    const endPending = runtime.pending.begin(this.name);
    let claim: Claim | undefined;
    try {
      // With no lock there is no wait, so the turn is taken before another timer can fire.
      claim = this.settings.isLocked ? await this.#claim(plan.rule) : UNLOCKED;
      if (claim.nextIn !== undefined) plan.onNextIn?.(claim.nextIn);
      if (!claim.isGranted) return claim;
      await this.#run(claim.tick ?? plan.scheduledFor, claim.lease, turns.take(this.name));
    } catch (error) {
      // Shutdown has reported what it abandoned.
      if (error instanceof TaskAbandonedError) return claim;
      const details = detailsOf(claim?.tick ?? plan.scheduledFor, claim?.lease);
      runtime.errors.report(error, { ...this.#taskInfo, ...details });
    } finally {
      if (!claim?.isGranted) this.onTurnEnd(false);
      endPending();
    }
    return claim;
  }

  runNow(): Promise<unknown> {
    const { errors, pending } = this.services.runtime;
    return errors.watch(pending.track(this.name, this.#waitAndRun()), this.#taskInfo);
  }

  async #waitAndRun(): Promise<unknown> {
    const { name, services } = this;
    const refusal = (reason: string): Error =>
      new TaskRejectedError(name, this.work.executor.name, reason);
    if (this.isBlocked && currentTask()?.name === name) {
      throw refusal('runNow was called from a run of the same job, and would wait for itself');
    }
    for (;;) {
      if (services.runtime.lifecycle.isShuttingDown) {
        throw refusal('the application is shutting down');
      }
      if (this.isBlocked) {
        await services.turns.ended(name);
        continue;
      }
      const claim = this.settings.isLocked ? await this.#claim(anyTime) : UNLOCKED;
      if (claim.isGranted) return this.#run(Date.now(), claim.lease, services.turns.take(name));
      await sleep(POLL_MILLIS);
    }
  }

  #claim(rule: ClaimRule): Promise<Claim> {
    const isExclusive = !this.settings.options.overlap;
    return this.services.locks!.claim(this.name, rule, { isExclusive });
  }

  /** A timeout or an abort rejects at once. The lease and the turn last until the body has ended. */
  async #run(tick: number, lease: Lease | undefined, endTurn: () => void): Promise<unknown> {
    const started: JobRun = {
      scheduledFor: new Date(tick),
      startedAt: new Date(),
      outcome: 'running',
    };
    const record = (end: Pick<JobRun, 'outcome' | 'error'>): void => {
      if (this.lastRun === started) this.lastRun = { ...started, ...end, endedAt: new Date() };
    };
    const endPending = this.services.runtime.pending.begin(this.name);
    let onEnd!: () => void;
    const bodyEnded = new Promise<void>((resolve) => (onEnd = resolve));
    const finish = async (): Promise<void> => {
      await bodyEnded;
      await lease?.release();
      this.#running--;
      endTurn();
      this.onTurnEnd(true);
      endPending();
    };

    this.lastRun = started;
    this.#running++;
    try {
      const result = await this.work.submit({
        name: this.name,
        timeout: this.settings.options.timeout,
        details: detailsOf(tick, lease),
        signal: lease?.signal,
        context: EMPTY_CONTEXT,
        onEnd,
      });
      record({ outcome: 'completed' });
      await finish();
      return result;
    } catch (error) {
      record({ outcome: 'failed', error });
      void finish();
      throw error;
    }
  }

  get #taskInfo(): TaskInfo {
    return { name: this.name, executor: this.work.executor.name, args: [] };
  }
}

function detailsOf(tick: number, lease: Lease | undefined): TaskDetails {
  return { scheduledFor: new Date(tick), ...(lease && { fencingToken: lease.token }) };
}
