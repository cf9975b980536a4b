import { PollLoop } from 'nestjs-async/internal';
import type { OtherKind, QueueControls, Watcher } from 'nestjs-async/internal/engine';
import { fromLua, pairsOf, parseKind, type LuaList } from './lua/scripts.js';
import type { Store } from './store.js';

const POLL_INTERVAL = 500;
/** It lets a burst of messages share one poll. */
const SHORTEST_PAUSE = 5;

const NO_CONTROLS: QueueControls = { isPaused: false, concurrency: null };

export interface PollResult {
  readonly hasMore: boolean;
  /** The kinds that have due jobs. `opensIn` is the time until their rate limit lets one start. */
  readonly due: LuaList<{ kind: string; canStart: boolean; opensIn?: number }>;
  readonly delayedKinds?: LuaList<string>;
  readonly nextJobIn?: number;
  readonly nextTickIn?: number;
  readonly isMirrorBehind: boolean;
  readonly controlsVersion: string;
  /** Left out if the caller has this version. */
  readonly controls?: LuaList<string>;
}

/** Tells a watcher of due work: at once by a message, and in any case by one poll for all queues. */
export class Poller {
  readonly #loop: PollLoop;
  readonly #channel: string;
  #controlled = new Set<string>();
  #controlsVersion: string | undefined;
  #kindsToldAt = -Infinity;
  #hasOtherJobs = false;
  #isStopped = false;

  constructor(
    private readonly store: Store,
    private readonly watcher: Watcher,
  ) {
    this.#channel = `${store.base}work`;
    this.#loop = new PollLoop(POLL_INTERVAL, () => this.#poll(), this.#report);
  }

  async start(): Promise<void> {
    await this.store.subscriber.listen(this.#channel, this.#onMessage);
    if (!this.#isStopped) await this.#loop.start().catch(this.#report);
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.store.subscriber.forget(this.#channel, this.#onMessage);
    await this.#loop.stop();
  }

  pollIn(delay: number): void {
    this.#loop.pollIn(Math.max(delay, SHORTEST_PAUSE));
  }

  /** For a result that has the controls and the delayed kinds, or that is the next of our own. */
  tell(result: PollResult): void {
    if (this.#isStopped) return;
    this.#tellControls(result);
    this.#tellJobs(result);
    const { nextJobIn = Infinity, nextTickIn = Infinity } = result;
    if (nextTickIn <= 0) this.watcher.onSchedulesDue();
    else this.pollIn(nextTickIn);
    this.pollIn(result.hasMore ? 0 : nextJobIn);
    if (result.isMirrorBehind) this.store.onChanges();
  }

  /** A message is `poll`, or the kind of a job that may start. */
  readonly #onMessage = (message = 'poll'): void => {
    if (message === 'poll') return this.pollIn(0);
    const kind = parseKind(message);
    if (this.watcher.canRun(kind)) this.watcher.onJobs(kind.queue);
  };

  async #poll(): Promise<void> {
    const controlsVersion = this.#controlsVersion;
    const withDelayedKinds = performance.now() - this.#kindsToldAt > POLL_INTERVAL / 2;
    this.tell(await this.store.run<PollResult>('poll', { controlsVersion, withDelayedKinds }));
  }

  #tellControls({ controls, controlsVersion }: PollResult): void {
    if (!controls) return;
    const stored = new Map(pairsOf(controls));
    for (const queue of new Set([...this.#controlled, ...stored.keys()])) {
      const current = JSON.parse(stored.get(queue) ?? '{}') as QueueControls;
      this.watcher.onControls(queue, { ...NO_CONTROLS, ...current });
    }
    [this.#controlled, this.#controlsVersion] = [new Set(stored.keys()), controlsVersion];
  }

  #tellJobs({ due, delayedKinds }: PollResult): void {
    const queues = new Set<string>();
    // Kinds that differ only in their limits are one to the watcher.
    const others = new Map<string, OtherKind>();
    for (const text of fromLua(delayedKinds ?? [])) {
      const kind = parseKind(text);
      if (!this.watcher.canRun(kind)) others.set(JSON.stringify(kind), { ...kind, isDue: false });
    }
    for (const { kind: text, canStart, opensIn = Infinity } of fromLua(due)) {
      const kind = parseKind(text);
      if (!this.watcher.canRun(kind)) others.set(JSON.stringify(kind), { ...kind, isDue: true });
      else if (canStart) queues.add(kind.queue);
      else this.pollIn(opensIn);
    }
    for (const queue of queues) this.watcher.onJobs(queue);

    if (!delayedKinds) return;
    if (others.size > 0 || this.#hasOtherJobs) this.watcher.onOtherJobs([...others.values()]);
    [this.#hasOtherJobs, this.#kindsToldAt] = [others.size > 0, performance.now()];
  }

  readonly #report = (error: unknown): void => {
    if (!this.#isStopped) this.store.report(error);
  };
}
