import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { performance } from 'node:perf_hooks';
import { coalesce, PollLoop } from 'nestjs-async/internal';
import { HEARTBEAT_MILLIS, Liveness } from 'nestjs-async/internal/engine';
import type { Eviction, WorkerInfo, WorkerSigns, WorkerStore } from 'nestjs-async/internal/engine';
import type { ClaimedJobs } from './claimed-jobs.js';
import type { Declarations } from './declarations.js';
import type { OutcomeCounts } from './outcome-counts.js';

/** Soon, because a worker that has lost its connection looks like one that was killed. */
const RETRY_MILLIS = 250;

/** A store that keeps a heartbeat waiting this long may have done so to the other workers too. */
const SLOW_MILLIS = 1_500;

export interface HeartbeatParts {
  readonly store: WorkerStore;
  readonly workerId: string;
  readonly lease: number;
  readonly claimed: ClaimedJobs;
  readonly counts: OutcomeCounts;
  readonly declarations: Declarations;
  /** Gets the other workers, after each heartbeat. */
  readonly onOthers: (others: readonly WorkerSigns[]) => void;
  readonly onTrouble: (error: unknown) => void;
}

/** Every attempt stores the id, so it is short. The end of a host's name tells pods apart. */
export const newWorkerId = (): string =>
  `${hostname().split('.')[0]!.slice(-24)}-${randomBytes(4).toString('hex')}`;

/** Keeps this process registered as a worker, and evicts the workers that have died. */
export class Heartbeats {
  readonly #liveness = new Liveness();
  readonly #loop: PollLoop;
  /** Apart from the heartbeats, so that a slow eviction holds none up. */
  readonly #evictions = coalesce(() => this.#evictDead());
  #dead: readonly Eviction[] = [];
  #info: WorkerInfo;
  #isStarted = false;

  constructor(private readonly parts: HeartbeatParts) {
    const { workerId: id, lease } = parts;
    const [host, pid] = [hostname(), process.pid];
    this.#info = { id, host, pid, lease, queues: [], methods: {}, revision: 0 };
    // A short lease must still hold several heartbeats.
    const interval = Math.min(HEARTBEAT_MILLIS, lease / 4);
    this.#loop = new PollLoop(interval, () => this.#beat(), parts.onTrouble);
  }

  /** The store learns of it with the next heartbeat. */
  describe(
    change: Pick<
      Partial<WorkerInfo>,
      'queues' | 'methods' | 'declared' | 'missingClasses' | 'isLeaving' | 'blocked'
    >,
  ): void {
    this.#info = { ...this.#info, ...change, revision: this.#info.revision + 1 };
  }

  /** Resolves when the store knows this worker. It may be called again. */
  start(): Promise<void> {
    this.#isStarted = true;
    return this.#loop.start();
  }

  /** Does nothing in a process that is not registered. */
  beatNow(): Promise<void> {
    return this.#loop.pollNow();
  }

  evictionsDone(): Promise<void> {
    return this.#evictions.idle();
  }

  /** The heartbeats go on for as long as something else keeps the process alive. */
  unref(): void {
    this.#loop.unref();
  }

  /** Sends the last counts, and takes this worker out of the store. It never rejects. */
  async signOff(): Promise<void> {
    if (!this.#isStarted) return;
    this.#isStarted = false;
    const { store, counts, declarations, onTrouble } = this.parts;
    await this.#loop.stop();
    await this.#evictions.idle();
    try {
      if (!counts.isEmpty) await store.heartbeat(this.#info, counts.take());
      // If this fails, the worker stays registered, and the others do it when they evict it.
      await declarations.handOver();
      await store.evict(this.#info.id, 0);
    } catch (error) {
      onTrouble(error);
    }
  }

  async #beat(): Promise<void> {
    const { store, claimed, counts, declarations, onOthers, onTrouble } = this.parts;
    const info = this.#info;
    const compare = claimed.prepareComparison();
    const outcomes = counts.take();
    const before = performance.eventLoopUtilization();
    const answer = await store.heartbeat(info, outcomes).catch((error: unknown) => {
      counts.putBack(outcomes);
      this.#liveness.noteOutage();
      this.#loop.pollIn(RETRY_MILLIS);
      throw error;
    });
    // Only idle time counts: if a job has blocked this process, the store is not to blame.
    if (performance.eventLoopUtilization(before).idle > SLOW_MILLIS) this.#liveness.noteOutage();
    compare(answer.claims);
    onOthers(answer.others);
    declarations.onRoster([info, ...answer.others]);
    this.#dead = this.#liveness.findDead(answer, performance.now());
    if (this.#dead.length > 0) this.#evictions.add().catch(onTrouble);
  }

  async #evictDead(): Promise<void> {
    const dead = this.#dead;
    this.#dead = [];
    for (const { id, silentFor } of dead) await this.parts.store.evict(id, silentFor);
  }
}
