import { Batcher, coalesce, nextTurn } from 'nestjs-async/internal';
import type { DueSchedule, JobEngine, NewJob } from 'nestjs-async/internal/engine';
import type { DurableMethods } from '../durable-methods.js';
import { jobId, sizeOf } from '../enqueue/new-job.js';
import { digest } from '../job-keys.js';
import { inStoredCall, jobOf } from '../stored-call.js';
import { latestTick, nextTick } from './cadence.js';

const STEP = 500;

/** Stores a job for each stored schedule that is due. */
export class Ticker {
  readonly #ticks = coalesce(() => this.#tickAll());
  readonly #jobs: Batcher<NewJob, string>;
  #isStopped = false;

  constructor(
    private readonly engine: JobEngine,
    private readonly methods: DurableMethods,
    private readonly onTrouble: (error: unknown) => void,
  ) {
    const isOutage = (error: unknown): boolean => engine.isOutage(error);
    this.#jobs = new Batcher<NewJob, string>({
      write: (jobs) => engine.writer.add(jobs),
      isOutage,
      sizeOf,
    });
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
    await this.#jobs.add({
      ...this.#jobOf(schedule, id),
      scheduledFor: latestTick(cadence, tick, now),
    });
    return { schedule, next };
  }

  /** By the method's options of today. A job that is stored with the old ones is revised later. */
  #jobOf({ job }: DueSchedule, id: string): NewJob {
    const method = this.methods.find(job.name)?.method;
    if (!method?.codec.canDecode(job.call)) return { ...job, id };
    try {
      const today = inStoredCall(method, job.call, (call) => jobOf(method, id, call, job.call));
      // Every release that knows the schedule's method can then run its jobs.
      return { ...today, name: job.name };
    } catch {
      // The stored arguments no longer fit the method. The job shows that, which no lost tick would.
      return { ...job, id };
    }
  }
}
