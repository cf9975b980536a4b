import { Batcher, coalesce, nextTurn } from 'nestjs-async/internal';
import type { JobEngine } from 'nestjs-async/internal/engine';
import type { NewJob } from 'nestjs-async/internal/engine';
import type { DueSchedule } from 'nestjs-async/internal/engine';
import { digest, jobId, sizeOf } from '../enqueue/new-job.js';
import { latestTick, nextTick } from './cadence.js';

const STEP = 500;

/** Stores a job for each stored schedule that is due. */
export class Ticker {
  readonly #ticks = coalesce(() => this.#tickAll());
  readonly #jobs: Batcher<NewJob, string>;
  #isStopped = false;

  constructor(
    private readonly engine: JobEngine,
    private readonly onTrouble: (error: unknown) => void,
  ) {
    const isOutage = (error: unknown): boolean => engine.isOutage(error);
    this.#jobs = new Batcher({ write: (jobs) => engine.add(jobs), isOutage, sizeOf });
  }

  tick(): Promise<void> {
    return this.#ticks.add();
  }

  stop(): Promise<void> {
    this.#isStopped = true;
    return this.#ticks.idle();
  }

  async #tickAll(): Promise<void> {
    const { schedules } = this.engine;
    for (let isFull = true; isFull && !this.#isStopped; await nextTurn()) {
      const due = await schedules.takeDue(STEP);
      isFull = due.length === STEP;
      // One that fails is offered again later, and holds up no other.
      const moves = await Promise.all(due.map((each) => this.#store(each).catch(this.onTrouble)));
      const made = moves.filter((move) => move !== undefined);
      if (made.length > 0) await schedules.advance(made);
    }
  }

  /** Of the ticks that were missed, only the latest runs. */
  async #store(schedule: DueSchedule): Promise<{ schedule: DueSchedule; next: number }> {
    const { key, revision, cadence, tick, overdue } = schedule;
    const now = tick + Math.max(Math.floor(overdue), 0);
    // The same for every process, so a tick that is taken again after a crash adds nothing.
    const hex = digest(key, revision, String(tick));
    const id = jobId(tick, hex.replace(/(.{8})(.{4})(.{4}).(.{3})/, '$1-$2-$3-8$4-'));
    const next = nextTick(cadence, tick, now);
    await this.#jobs.add({ ...schedule.job, id, scheduledFor: latestTick(cadence, tick, now) });
    return { schedule, next };
  }
}
