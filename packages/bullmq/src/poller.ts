import { PollLoop, type QueueControls, type Watcher } from 'nestjs-async/internal/engine';
import { Auditor } from './auditor.js';
import type { Backlog } from './claims.js';
import { fromLua, pairsOf, type LuaList } from './lua/scripts.js';
import { Subscription } from './redis/subscription.js';
import type { Store } from './store.js';

const POLL_INTERVAL = 500;
const SHORTEST_PAUSE = 5;

const NO_CONTROLS: QueueControls = { isPaused: false, concurrency: null };

export interface PollResult {
  readonly hasMore: boolean;
  /** The queues that have waiting jobs and are not paused. */
  readonly busy: LuaList<Backlog & { readonly queue: string }>;
  readonly nextJobIn?: number;
  readonly nextTickIn?: number;
  readonly controlsVersion: string;
  /** Left out if the caller has this version. */
  readonly controls?: LuaList<string>;
}

/** Tells a watcher of due work: at once by a message, and in any case by one poll for all queues. */
export class Poller {
  readonly #subscription: Subscription;
  readonly #auditor: Auditor;
  readonly #loop: PollLoop;
  readonly #told = new Map<string, QueueControls>();
  #controls = new Map<string, QueueControls>();
  #controlsVersion: string | undefined;
  #hasFailed = false;
  #isStopped = false;

  constructor(
    private readonly store: Store,
    private readonly watcher: Watcher,
  ) {
    const channel = `${store.base}news`;
    const onMessage = (message: string): void => this.#onMessage(message);
    this.#subscription = new Subscription(store.settings.createClient, channel, onMessage);
    this.#auditor = new Auditor(store);
    this.#loop = new PollLoop(POLL_INTERVAL, () => this.#poll(), this.#onPollError);
  }

  async start(): Promise<void> {
    await this.#subscription.keepUp().catch((error: unknown) => this.#report(error));
    if (!this.#isStopped) await this.#loop.start().catch(this.#onPollError);
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#subscription.close();
    await this.#loop.stop();
  }

  /** Tells the watcher of each queue whose controls it has not heard yet. */
  tellControls({ controls, controlsVersion }: PollResult): void {
    if (controls) {
      const parse = (json: string): QueueControls => ({
        ...NO_CONTROLS,
        ...(JSON.parse(json) as QueueControls),
      });
      this.#controls = new Map(pairsOf(controls).map(([queue, json]) => [queue, parse(json)]));
      this.#controlsVersion = controlsVersion;
    }
    for (const queue of this.watcher.queues()) {
      const current = this.#controls.get(queue) ?? NO_CONTROLS;
      if (this.#told.get(queue) === current) continue;
      this.#told.set(queue, current);
      this.watcher.onControls(queue, current);
    }
  }

  #onMessage(message: string): void {
    if (this.#isStopped) return;
    if (message === 'poll') return this.#pollIn(SHORTEST_PAUSE);
    if (message === 'cancelled') return this.watcher.onCancelled();
    const queue = message.slice('jobs '.length);
    if (this.watcher.queues().includes(queue)) this.watcher.onJobs(queue);
  }

  /** The pause lets a burst of messages share one poll. */
  #pollIn(delay: number): void {
    this.#loop.pollIn(Math.max(delay, SHORTEST_PAUSE));
  }

  async #poll(): Promise<void> {
    const result = await this.store.run<PollResult>('poll', {
      controlsVersion: this.#controlsVersion,
      hasFailed: this.#hasFailed,
    });
    this.#hasFailed = false;
    if (this.#isStopped) return;
    this.#subscription.keepUp().catch((error: unknown) => this.#report(error));

    const served = new Set(this.watcher.queues());
    const busy = fromLua(result.busy).filter(({ queue }) => served.has(queue));
    this.tellControls(result);
    for (const backlog of busy) this.#tellBacklog(backlog.queue, backlog);

    const { nextJobIn = POLL_INTERVAL, nextTickIn = POLL_INTERVAL } = result;
    if (nextTickIn <= 0) this.watcher.onSchedulesDue();
    else this.#pollIn(nextTickIn);
    this.#pollIn(result.hasMore ? 0 : nextJobIn);
    await this.#auditor.audit(busy.filter(({ ready }) => ready > 0).map(({ queue }) => queue));
  }

  #tellBacklog(queue: string, { ready, lanes }: Backlog): void {
    let hasJobs = ready > 0;
    for (const { name, classes = [], room, opensIn = POLL_INTERVAL } of fromLua(lanes)) {
      if (!this.watcher.canRun(name, classes)) this.watcher.onUnknownJobs(queue, name);
      else if (room > 0) hasJobs = true;
      else this.#pollIn(opensIn);
    }
    if (hasJobs) this.watcher.onJobs(queue);
  }

  readonly #onPollError = (error: unknown): void => {
    this.#hasFailed = true;
    this.#report(error);
  };

  #report(error: unknown): void {
    if (!this.#isStopped) this.store.settings.onTrouble(error);
  }
}
