import { Logger } from '@nestjs/common';
import type { Timer } from 'nestjs-async/internal';
import { SECOND } from 'nestjs-async/internal/cron';
import { catchUpRule, ruleFor } from '../lock/claim-rules.js';
import { setAlarm } from './alarm.js';
import type { JobInfo, JobState } from './job-info.js';
import { JobRunner, type JobServices } from './job-runner.js';
import type { JobSettings } from './job-settings.js';
import type { JobWork } from './job-work.js';
import {
  describeTrigger,
  dueAfterSetback,
  firstTick,
  latestTick,
  tickAfter,
  ticksBefore,
  type Trigger,
} from './trigger.js';

const logger = new Logger('Scheduler');

/** One job's timer loop. The trigger says when, and the runner does the rest. */
export class ScheduledJob {
  readonly runner: JobRunner;
  #settings: JobSettings;
  #isStarted = false;
  #isPaused: boolean;
  /** When the first tick was planned. */
  #begunAt: number | undefined;
  /** It is kept through a pause, so that the job resumes on its grid. */
  #due: number | undefined;
  #alarm: Timer | undefined;
  #catchUpAlarm: Timer | undefined;
  #missed = 0;
  #hasWarnedOfOverlap = false;

  constructor(
    readonly name: string,
    /** Names the job, with its method, in an error. */
    readonly owner: string,
    settings: JobSettings,
    work: JobWork,
    private readonly services: JobServices,
  ) {
    this.#settings = settings;
    this.#isPaused = settings.options.enabled === false;
    this.runner = new JobRunner(name, settings, work, services, (hasRun) =>
      this.#onTurnEnd(hasRun),
    );
  }

  get settings(): JobSettings {
    return this.#settings;
  }

  info(isModuleEnabled: boolean): JobInfo {
    return {
      name: this.name,
      trigger: describeTrigger(this.#trigger),
      state: isModuleEnabled ? this.#state : 'disabled',
      running: this.runner.isRunning,
      locked: this.#settings.isLocked,
      lastRun: this.runner.lastRun,
      nextRun: this.#alarm && new Date(this.#due!),
      missed: this.#missed,
    };
  }

  start(): void {
    this.#isStarted = true;
    this.#proceed();
  }

  stop(): void {
    this.#isStarted = false;
    this.#plan(this.#due);
  }

  pause(): void {
    this.#isPaused = true;
    this.#plan(this.#due);
  }

  resume(): void {
    if (!this.#isPaused) return;
    this.#isPaused = false;
    this.#proceed();
  }

  /** Only the trigger of `settings` may differ. */
  reschedule(settings: JobSettings): void {
    this.#settings = settings;
    this.#begunAt = this.#due = undefined;
    this.#proceed({ mayCatchUp: false });
  }

  /** A cron tick is an instant on the clock. An interval is elapsed time, which timers do count. */
  onClockJump(): void {
    if (this.#alarm && this.#trigger.kind === 'cron') this.#ring();
  }

  get #trigger(): Trigger {
    return this.#settings.trigger;
  }

  get #isActive(): boolean {
    return this.#isStarted && !this.#isPaused && !this.services.runtime.lifecycle.isShuttingDown;
  }

  get #state(): JobState {
    const trigger = this.#trigger;
    if (trigger.kind === 'cron' && trigger.schedule.pattern.isDisabled) return 'disabled';
    const isSpent = this.#begunAt !== undefined && this.#due === undefined;
    if (trigger.kind === 'once' && isSpent && !this.runner.isRunning) return 'finished';
    return this.#isPaused ? 'paused' : 'scheduled';
  }

  #proceed({ mayCatchUp = true } = {}): void {
    if (!this.#isActive) return;
    const trigger = this.#trigger;
    const now = Date.now();
    if (this.#begunAt === undefined) {
      this.#begunAt = now;
      this.#plan(firstTick(trigger, now));
      if (mayCatchUp) this.#catchUp(now);
    } else if (this.#due !== undefined && this.#due < now) {
      // The ticks of a pause are dropped. A delay that ran out during it is simply over.
      this.#plan(tickAfter(trigger, latestTick(trigger, this.#due, now)) ?? now);
    } else {
      this.#plan(this.#due);
    }
  }

  #catchUp(now: number, { mayRetry = true } = {}): void {
    const { trigger, options, isLocked } = this.#settings;
    if (trigger.kind !== 'cron' || !options.catchUp || !isLocked || this.runner.isBlocked) return;
    void this.runner.runTick({
      scheduledFor: now,
      rule: catchUpRule(trigger.schedule, now),
      // After a quick restart, the lease of the node that died is still running. If the lock is
      // held even after that, its holder is alive, and the tick was not missed for want of nodes.
      onNextIn: (millis) => {
        if (!mayRetry || !this.#isActive) return;
        const retry = (): void => this.#catchUp(Date.now(), { mayRetry: false });
        this.#catchUpAlarm = setAlarm(Date.now() + millis + SECOND, retry);
      },
    });
  }

  #plan(due: number | undefined): void {
    this.#alarm?.cancel();
    if (!this.#isActive) this.#catchUpAlarm?.cancel();
    this.#due = due;
    this.#alarm =
      due !== undefined && this.#isActive ? setAlarm(due, () => this.#ring()) : undefined;
  }

  #ring(): void {
    const trigger = this.#trigger;
    const now = Date.now();
    const due = now < this.#due! ? dueAfterSetback(trigger, this.#due!, now) : this.#due;
    if (due === undefined || due > now || !this.#isActive) return this.#plan(due);

    const tick = latestTick(trigger, due, now);
    this.#plan(tickAfter(trigger, tick));
    if (tick > due) {
      const count = ticksBefore(trigger, due, tick);
      logger.warn(`${this.name} missed ${count} tick(s): the process stalled or the clock jumped.`);
      this.#countMissed(count);
    }
    if (this.runner.isBlocked) return this.#skip(now);
    void this.#run(trigger, tick);
  }

  /** The cluster may hand out an earlier tick. Then those up to `until` follow it. */
  async #run(trigger: Trigger, tick: number, until = tick): Promise<void> {
    const lastTick = this.runner.lastRun?.scheduledFor.getTime();
    const claim = await this.runner.runTick({
      scheduledFor: tick,
      rule: ruleFor(trigger, tick, { uptime: Date.now() - this.#begunAt!, lastTick }),
      onNextIn: (millis) => {
        if (trigger === this.#trigger) this.#plan(Date.now() + millis);
      },
    });
    if (claim?.isMissed) return this.#missWhile('is locked by another node, which may have died');
    this.#hasWarnedOfOverlap = false;
    const claimed = claim?.tick;
    if (claimed === undefined || claimed >= until) return;
    if (this.runner.isBlocked) await this.services.turns.ended(this.name);
    if (!this.#isActive || trigger !== this.#trigger) return;
    await this.#run(trigger, tickAfter(trigger, claimed)!, until);
  }

  #skip(now: number): void {
    const trigger = this.#trigger;
    if (trigger.kind === 'fixedDelay') return this.#plan(now + trigger.period);
    this.#missWhile('is still running');
  }

  #missWhile(obstacle: string): void {
    if (!this.#hasWarnedOfOverlap) {
      logger.warn(`${this.name} ${obstacle}. Its ticks are missed until that run ends.`);
    }
    this.#hasWarnedOfOverlap = true;
    this.#countMissed(1);
  }

  #countMissed(count: number): void {
    this.#missed += count;
    const { events } = this.services.runtime;
    if (events.isObserved) events.publish({ type: 'schedule.missed', job: this.name, count });
  }

  #onTurnEnd(hasRun: boolean): void {
    const trigger = this.#trigger;
    if (trigger.kind !== 'fixedDelay' || this.#begunAt === undefined) return;
    // After a claim that was refused, the cluster has already said when to ask again.
    if (hasRun || this.#due === undefined) this.#plan(Date.now() + trigger.period);
  }
}
