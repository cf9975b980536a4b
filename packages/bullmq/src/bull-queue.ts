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

  /**
   * Gives the ids of the jobs that must be looked at again. BullMQ refuses to move a job that is
   * not where we left it, as after a change in Bull Board.
   */
  async apply(changes: readonly Change[], isPaused: boolean): Promise<Set<string>> {
    const failed = new Set<string>();
    const attempt: Attempt = (id, step) =>
      step.catch((error: Error) => {
        if (isConnectionFailure(error)) throw error;
        failed.add(id);
        return undefined;
      });

    const stale = changes.filter((change) => change.before !== 'absent' && !canStay(change));
    await Promise.all(stale.map(({ id }) => attempt(id, this.#queue.remove(this.#toBullId(id)))));
    const retried = changes.filter((change) => canStay(change) && change.attempt);
    await Promise.all(
      retried.map((change) => attempt(change.id, this.#job(change).updateData(dataOf(change)))),
    );
    const added = changes.filter((change) => change.state && !canStay(change));
    if (added.length > 0) await this.#queue.addBulk(added.map((change) => this.#describe(change)));

    const moved = changes.filter((change) => hasStarted(change) && canStay(change));
    const waiting = moved.filter(({ before }) => before === 'waiting');
    const running = moved.filter(({ before }) => before === 'running');
    const next = await this.#lineUp(added.filter(hasStarted), waiting, attempt);
    await this.setPaused(isPaused && next.length === 0);
    await this.#run(next, running, attempt, failed);
    if (isPaused) await this.setPaused(true);
    return failed;
  }

  close(): void {
    this.#isClosed = true;
    // It has opened a connection of its own.
    this.#worker?.close(true).catch(() => {});
  }

  /**
   * BullMQ makes only its next job active. Those with no priority go first, and then the rest by
   * priority. So a job that is not at the head already has its priority taken away.
   *
   * @returns the jobs in the order in which BullMQ will now hand them out
   */
  async #lineUp(added: Change[], waiting: Change[], attempt: Attempt): Promise<Change[]> {
    if (waiting.length === 0) return added;
    const behind = new Map(waiting.map((change) => [this.#toBullId(change.id), change]));
    const head: Change[] = [];
    for (const id of await this.#queue.getRanges(['prioritized'], 0, waiting.length - 1, true)) {
      const change = behind.get(id);
      if (!change) break;
      head.push(change);
      behind.delete(id);
    }
    const others = [...behind.values()];
    const moves = others.map((change) => {
      const move = this.#job(change).changePriority({ priority: 0 });
      return attempt(
        change.id,
        move.then(() => change),
      );
    });
    const brought = (await Promise.all(moves)).filter((change) => change !== undefined);
    return [...added, ...brought, ...head];
  }

  /** Makes the `next` jobs active in turn, and ends those of them, and of `running`, that have ended. */
  async #run(
    next: Change[],
    running: Change[],
    attempt: Attempt,
    failed: Set<string>,
  ): Promise<void> {
    const expect = (change: Change, fetched: string | undefined): void => {
      if (fetched === this.#toBullId(change.id)) return;
      failed.add(change.id);
      if (fetched) failed.add(fromBullId(fetched));
    };
    const complete = (change: Change, fetchesNext: boolean): Promise<unknown[] | void> =>
      attempt(change.id, this.#job(change).moveToCompleted(null, NO_LOCK, fetchesNext));

    // One command completes a job and fetches the next. So after enough plain fetches for the
    // jobs that stay active, each completion finds its own job active already.
    const completed = [...running, ...next].filter(({ state }) => state === 'completed');
    const staying = next.filter(({ state }) => state !== 'completed').length;
    const fetched = next.slice(0, staying + 1);
    const chained = next.slice(fetched.length);
    await Promise.all(
      fetched.map(async (change) => {
        const fetch = this.#fetcher().getNextJob(NO_LOCK, { block: false });
        expect(change, (await attempt(change.id, fetch))?.id);
      }),
    );
    await Promise.all(
      completed.map(async (change, index) => {
        const follower = chained[index];
        const answer = await complete(change, follower !== undefined);
        if (follower) expect(follower, answer?.[1] as string | undefined);
      }),
    );

    const dead = [...running, ...next].filter(({ state }) => state === 'dead');
    await Promise.all(
      dead.map((change) =>
        attempt(change.id, this.#job(change).moveToFailed(errorOf(change), NO_LOCK, false)),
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

type Attempt = <Value>(id: string, step: Promise<Value>) => Promise<Value | undefined>;

function fromBullId(id: string): string {
  return id.startsWith('#') ? decodeURIComponent(id.slice(1)) : id;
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
