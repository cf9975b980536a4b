import { endsWithin, startTimer, type Timer } from 'nestjs-async/internal';
import type { Queryable } from 'nestjs-async/internal/sql';
import { openHotline, type Hotline } from '../store/hotline.js';
import type { JobStore } from '../store/job-store.js';
import type { QueueWorker } from './queue-worker.js';

/** A claim lapses after five missed beats. */
const BEAT_MILLIS = 2_000;
const STALL_MILLIS = 3 * BEAT_MILLIS;

/** Renews this process's claims, and frees those of processes that have died. */
export class Watchdog {
  #hotline: Promise<Hotline> | undefined;
  #timer: Timer | undefined;
  #supervision: Promise<unknown> | undefined;
  #lastBeat = 0;
  #isStopped = false;

  constructor(
    private readonly store: JobStore,
    private readonly workers: ReadonlyMap<string, QueueWorker>,
  ) {}

  async start(): Promise<void> {
    if (this.#hotline || this.#isStopped) return;
    const { database, channel, health } = this.store;
    this.#hotline = openHotline(database, channel, (queue) => this.workers.get(queue)?.wake());
    const hotline = await this.#hotline;
    // A process that has just booted cannot know whether an outage has just ended.
    if (await this.store.mayBeClaimed().catch(() => true)) health.noteStall();
    this.#lastBeat = performance.now();
    await this.#beat(hotline);
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#timer?.cancel();
    await (await this.#hotline)?.close();
    await this.#supervision;
  }

  async #beat(hotline: Hotline): Promise<void> {
    const { database, health } = this.store;
    const noteFailure = (error: unknown): void => health.noteFailure(error);
    try {
      await this.#renew(hotline);
    } catch {
      // The pool may have what the hotline lacks, such as a role that is set on each connection.
      // It may also have no connection to spare, so the next beat does not wait long for it.
      if (!this.#isStopped) await endsWithin(BEAT_MILLIS, this.#renew(database).catch(noteFailure));
    }
    if (this.#isStopped) return;

    // Whatever held up this beat, a frozen database for one, may have held up those of others.
    if (performance.now() - this.#lastBeat > STALL_MILLIS) health.noteStall();
    this.#lastBeat = performance.now();
    this.#timer = startTimer(BEAT_MILLIS, () => void this.#beat(hotline));
    this.#supervision ??= this.store
      .supervise()
      .catch(noteFailure)
      .finally(() => (this.#supervision = undefined));
  }

  async #renew(sql: Queryable): Promise<void> {
    // With no claim to renew, this still finds out whether the connection lives.
    await sql.query('SELECT 1');
    for (const worker of this.workers.values()) await worker.renewClaims(sql);
  }
}
