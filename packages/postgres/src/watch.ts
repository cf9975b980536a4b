import { inCleanContext, PollLoop, startLastingTimer, type Timer } from 'nestjs-async/internal';
import type { OtherKind, QueueControls, Watcher } from 'nestjs-async/internal/engine';
import type { Inbox } from './inbox.js';
import type { Kinds } from './kinds.js';
import { UNFLUSHED, type Store } from './store.js';

/** For news that was missed, and for times that other processes have stored. */
const POLL_MILLIS = 500;

/** Jobs that come due in quick succession share a poll. */
const SHORTEST_PAUSE = 2;

const NO_CONTROLS: QueueControls = { isPaused: false, concurrency: null };

/** What `durable_poll` gives. Times are in milliseconds from now. */
interface Poll {
  readonly kinds: OtherKind[];
  readonly controls: Record<string, QueueControls> | null;
  readonly nextJob: number | null;
  readonly nextTick: number | null;
  readonly hasInbox: boolean;
}

/** Tells this process's workers of due work, from the news and from a poll. */
export class Watch {
  readonly #poller: PollLoop;
  readonly #alarms = new Map<string, Timer>();
  /** The queues that had controls at the last poll, and so must be told when they have none. */
  #controlled: string[] = [];
  #watcher: Watcher | undefined;

  constructor(
    private readonly store: Store,
    private readonly kinds: Kinds,
    private readonly inbox: Inbox,
    private readonly workerId: () => string | undefined,
  ) {
    this.#poller = new PollLoop(POLL_MILLIS, () => this.#poll(), store.onTrouble);
  }

  async start(watcher: Watcher): Promise<void> {
    this.#watcher = watcher;
    await this.store.news.listen({
      kind: (id) => this.#onKind(Number(id)),
      poll: () => this.#poller.pollIn(0),
      soon: () => {
        this.#poller.pollIn(SHORTEST_PAUSE);
        return this.#watcher !== undefined;
      },
      claims: (worker) => {
        if (worker === this.workerId()) this.#watcher?.onClaimsChanged();
      },
    });
    if (this.#watcher) await this.#poller.start();
  }

  stop(): Promise<void> {
    this.#watcher = undefined;
    for (const alarm of this.#alarms.values()) alarm.cancel();
    return this.#poller.stop();
  }

  /** The ids of the queue's kinds that this process can run. */
  runnableKinds(queue: string): number[] {
    const runnable = this.kinds.inQueue(queue).filter((kind) => this.#watcher?.canRun(kind));
    return runnable.map(({ id }) => id);
  }

  /** A limit of the queue has room again after this long. A later time is left to a poll. */
  wakeIn(queue: string, delay: number): void {
    if (delay > POLL_MILLIS) return;
    this.#alarms.get(queue)?.cancel();
    const wake = (): void => this.#watcher?.onJobs(queue);
    const wait = Math.max(Math.ceil(delay), 1);
    this.#alarms.set(
      queue,
      inCleanContext(() => startLastingTimer(wait, wake)),
    );
  }

  async catchUp(): Promise<void> {
    let poll: Poll;
    do {
      poll = await this.#read();
      if (poll.hasInbox) await this.inbox.flush();
    } while (poll.hasInbox || isDue(poll.nextJob));
    this.#show(poll);
  }

  #onKind(id: number): boolean {
    const kind = this.kinds.find(id);
    if (!kind) this.#poller.pollIn(0);
    if (!kind || !this.#watcher?.canRun(kind)) return false;
    this.#watcher.onJobs(kind.queue);
    return true;
  }

  #read(): Promise<Poll> {
    return this.store.call('durable_poll', [], UNFLUSHED);
  }

  async #poll(): Promise<void> {
    const poll = await this.#read();
    const { nextJob, nextTick } = poll;
    if (nextJob !== null) this.#poller.pollIn(Math.max(nextJob, SHORTEST_PAUSE));
    if (nextTick !== null && nextTick > 0) this.#poller.pollIn(nextTick);
    if (poll.hasInbox) this.inbox.flushInBackground();
    this.#show(poll);
    if (isDue(nextTick)) this.#watcher?.onSchedulesDue();
  }

  #show({ kinds, controls }: Poll): void {
    const watcher = this.#watcher;
    const controlled = new Map(Object.entries(controls ?? {}));
    for (const queue of new Set([...this.#controlled, ...controlled.keys()])) {
      watcher?.onControls(queue, controlled.get(queue) ?? NO_CONTROLS);
    }
    this.#controlled = [...controlled.keys()];

    const others: OtherKind[] = [];
    const due = new Set<string>();
    for (const stored of kinds) {
      const kind = this.kinds.learn(stored);
      const { queue, name, setup, classes, isDue } = stored;
      if (!watcher?.canRun(kind)) others.push({ queue, name, setup, classes, isDue });
      else if (isDue) due.add(queue);
    }
    for (const queue of due) watcher?.onJobs(queue);
    watcher?.onOtherJobs(others);
  }
}

function isDue(time: number | null): boolean {
  return time !== null && time <= 0;
}
