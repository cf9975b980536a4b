import { unescape } from 'node:querystring';
import type * as BullMQ from 'bullmq';
import { formatError, type ErrorDescription } from 'nestjs-async/internal/codec';
import { isConnectionFailure } from './redis/connection.js';

export type BullModule = Pick<typeof BullMQ, 'Job' | 'Queue' | 'Worker'>;

/** A job whose BullMQ job is out of date. */
export interface Change {
  readonly queue: string;
  readonly id: string;
  /** What BullMQ has for it. `'other'` stands for anything, also for what is not known. */
  readonly before: 'absent' | 'waiting' | 'running' | 'other';
  /** Missing, with all that follows, if BullMQ is to have nothing. */
  readonly state?: 'waiting' | 'delayed' | 'running' | 'completed' | 'dead';
  readonly name: string;
  readonly tags?: string[];
  readonly priority?: number;
  /** Missing for the first. */
  readonly attempt?: number;
  readonly delay?: number;
  readonly error?: string;
}

/** With this token BullMQ takes no lock. The worker's heartbeat replaces it. */
const NO_LOCK = '0';

const LONGEST_DELAY = 365 * 24 * 3_600_000;

/** BullMQ's default of 10,000 takes a megabyte for each queue, and we read none of them. */
const EVENTS_KEPT = 100;

/** One BullMQ queue, whose jobs are made to match ours. It is used only through BullMQ's classes. */
export class BullQueue {
  readonly #queue: BullMQ.Queue;
  #worker: BullMQ.Worker | undefined;
  #isClosed = false;

  constructor(
    private readonly bull: BullModule,
    private readonly name: string,
    private readonly options: BullMQ.QueueOptions,
  ) {
    const streams = { events: { maxLen: EVENTS_KEPT } };
    // A failure also rejects the command that meets it.
    this.#queue = new bull.Queue(name, { ...options, streams }).on('error', () => {});
  }

  async hasJobs(): Promise<boolean> {
    return Object.values(await this.#queue.getJobCounts()).some((count) => count > 0);
  }

  async setPaused(isPaused: boolean): Promise<void> {
    if ((await this.#queue.isPaused()) === isPaused) return;
    await (isPaused ? this.#queue.pause() : this.#queue.resume());
  }

  /** Gives the ids of the jobs that must be looked at again. */
  async apply(changes: readonly Change[], isPaused: boolean): Promise<Set<string>> {
    const doubts = new Doubts();
    const kept = changes.filter(canStay);
    const replaced = changes.filter((change) => !canStay(change));
    const added = replaced.filter(({ state }) => state !== undefined);

    await Promise.all([
      ...replaced
        .filter(({ before }) => before !== 'absent')
        .map(({ id }) => doubts.ifRefused(id, this.#queue.remove(this.#toBullId(id)))),
      ...kept
        .filter(({ attempt }) => attempt !== undefined)
        .map((change) => doubts.ifRefused(change.id, this.#job(change).updateData(dataOf(change)))),
    ]);
    if (added.length > 0) await this.#queue.addBulk(added.map((change) => this.#describe(change)));

    const waiting = kept.filter((change) => change.before === 'waiting' && hasStarted(change));
    const next = [...added.filter(hasStarted), ...(await this.#bringToFront(waiting, doubts))];
    const active = kept.filter(({ before }) => before === 'running');
    // A paused queue hands out nothing.
    await this.setPaused(isPaused && next.length === 0);
    await this.#run(active, next, doubts);
    if (isPaused) await this.setPaused(true);
    return doubts.ids;
  }

  close(): void {
    this.#isClosed = true;
    // It has opened a connection of its own.
    this.#worker?.close(true).catch(() => {});
  }

  /**
   * BullMQ makes only its next job active: first those with no priority, and then the rest. So a
   * job that is not at the head already has its priority taken away.
   *
   * @returns the jobs in the order in which BullMQ will now hand them out
   */
  async #bringToFront(jobs: readonly Change[], doubts: Doubts): Promise<Change[]> {
    if (jobs.length === 0) return [];
    const behind = new Map(jobs.map((change) => [this.#toBullId(change.id), change]));
    const head: Change[] = [];
    for (const id of await this.#queue.getRanges(['prioritized'], 0, jobs.length - 1, true)) {
      const change = behind.get(id);
      if (!change) {
        // It may not belong there, and would then be in the way for good.
        doubts.ids.add(fromBullId(id));
        break;
      }
      head.push(change);
      behind.delete(id);
    }
    await Promise.all(
      [...behind.values()].map((change) =>
        doubts.ifRefused(change.id, this.#job(change).changePriority({ priority: 0 })),
      ),
    );
    return [...[...behind.values()].filter(({ id }) => !doubts.ids.has(id)), ...head];
  }

  /** Makes the `next` jobs active in turn, and ends those of all the jobs that have ended. */
  async #run(active: readonly Change[], next: readonly Change[], doubts: Doubts): Promise<void> {
    const check = (expected: Change, fetched: string | undefined): void => {
      if (fetched === this.#toBullId(expected.id)) return;
      doubts.ids.add(expected.id);
      if (fetched) doubts.ids.add(fromBullId(fetched));
    };
    const inState = (state: Change['state']): Change[] =>
      [...active, ...next].filter((change) => change.state === state);

    // One command completes a job and fetches the next. So after one plain fetch, and one more for
    // each job that does not complete, every completion finds its own job active already.
    const plainFetches = 1 + next.filter(({ state }) => state !== 'completed').length;
    await Promise.all(
      next.slice(0, plainFetches).map(async (change) => {
        const fetch = this.#fetcher().getNextJob(NO_LOCK, { block: false });
        check(change, (await doubts.ifRefused(change.id, fetch))?.id);
      }),
    );
    await Promise.all(
      inState('completed').map(async (change, index) => {
        const follower = next[plainFetches + index];
        const move = this.#job(change).moveToCompleted(null, NO_LOCK, follower !== undefined);
        const answer = await doubts.ifRefused(change.id, move);
        if (follower) check(follower, answer?.[1] as string | undefined);
      }),
    );
    await Promise.all(
      inState('dead').map((change) =>
        doubts.ifRefused(
          change.id,
          this.#job(change).moveToFailed(errorOf(change), NO_LOCK, false),
        ),
      ),
    );
  }

  /** A worker with no loop and no timers of its own: it fetches when it is told to. */
  #fetcher(): BullMQ.Worker {
    if (this.#isClosed) throw new Error('Connection is closed.');
    const options = { ...this.options, autorun: false };
    return (this.#worker ??= new this.bull.Worker(this.name, null, options).on('error', () => {}));
  }

  #job({ id }: Change): BullMQ.Job {
    return new this.bull.Job(this.#queue, '', {}, {}, this.#toBullId(id));
  }

  #describe(change: Change): { name: string; data: object; opts: BullMQ.JobsOptions } {
    const opts = {
      jobId: this.#toBullId(change.id),
      // In BullMQ the lowest goes first, from 1 up.
      priority: hasStarted(change) ? 0 : 1_000_001 - (change.priority ?? 0),
      delay: Math.max(0, Math.min(change.delay ?? 0, LONGEST_DELAY)),
    };
    return { name: change.name, data: dataOf(change), opts };
  }

  /** BullMQ refuses integers and colons, and keeps a job under its id beside the queue's own keys. */
  #toBullId(id: string): string {
    const isUsable =
      !/^#|^(-?\d+|NaN|metrics|priority)$|:/.test(id) && !Object.hasOwn(this.#queue.keys, id);
    return isUsable ? id : `#${encodeURIComponent(id)}`;
  }
}

/** The jobs that were not where we had left them, as after a change in Bull Board. */
class Doubts {
  readonly ids = new Set<string>();

  ifRefused<Value>(id: string, step: Promise<Value>): Promise<Value | undefined> {
    return step.catch((error: Error) => {
      if (isConnectionFailure(error)) throw error;
      this.ids.add(id);
      return undefined;
    });
  }
}

function fromBullId(id: string): string {
  return id.startsWith('#') ? unescape(id.slice(1)) : id;
}

function hasStarted({ state }: Change): boolean {
  return state === 'running' || state === 'completed' || state === 'dead';
}

/** Whether the BullMQ job that there is can be moved on. Any other is removed, and added anew. */
function canStay(change: Change): boolean {
  const { before, state } = change;
  return (
    (before === 'waiting' && state === 'waiting') ||
    ((before === 'waiting' || before === 'running') && hasStarted(change))
  );
}

/** Bull Board shows it, so it has no arguments, which may hold secrets. */
function dataOf({ attempt = 1, tags }: Change): object {
  return { attempt, tags };
}

function errorOf({ error = '{"name":"Error","message":""}' }: Change): Error {
  const description = JSON.parse(error) as ErrorDescription;
  return Object.assign(new Error(description.message), { stack: formatError(description) });
}
