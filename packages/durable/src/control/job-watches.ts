import { batchesOf, coalesce, PollLoop } from 'nestjs-async/internal';
import { isFinished, type JobEngine, type StoredJob } from 'nestjs-async/internal/engine';
import { JobNotFoundError } from '../errors.js';

// The store pushes each change. A poll finds those whose news was lost, as it is behind a pooler.
const FIRST_PAUSE_MILLIS = 100;
const LONGEST_PAUSE_MILLIS = 1_000;

export interface JobObserver {
  /**
   * May be called again with no change. The last call has the finished job.
   *
   * @param isFollowed the store knew of the observer before the job ended, and has kept its result
   */
  next(job: StoredJob, isFollowed: boolean): void;
  error(error: unknown): void;
}

interface Watch {
  readonly id: string;
  readonly observers: Set<JobObserver>;
  /** The job that does its work, once that is known. News come under this id. */
  jobId?: string;
  isFollowed: boolean;
  isFollowedInTime: boolean;
  pause: number;
  pollAt: number;
}

/** Tells observers how jobs go on, in whichever process they run. It reads them all together. */
export class JobWatches {
  readonly #watches = new Map<string, Watch>();
  /** The watches on dropped duplicates, by the job that does their work. */
  readonly #duplicates = new Map<string, Set<Watch>>();
  readonly #unchecked = new Set<Watch>();
  readonly #checks = coalesce(() => this.#checkAll());
  readonly #polls = new PollLoop(
    LONGEST_PAUSE_MILLIS,
    () => Promise.resolve(this.#poll()),
    (error) => this.onTrouble(error),
  );
  #isSubscribed = false;
  #isClosed = false;

  /** @param catchUp gives false if the outbox may still hold a committed job */
  constructor(
    private readonly engine: JobEngine,
    private readonly catchUp: (ids: readonly string[]) => Promise<boolean>,
    private readonly onTrouble: (error: unknown) => void,
  ) {}

  /**
   * @param isFollowed the job was stored with `isWatched`
   * @returns the function that ends it, which the caller must call in any case
   */
  observe(id: string, observer: JobObserver, isFollowed = false): () => void {
    if (this.#isClosed) throw shutDown();
    const watch = this.#watches.get(id) ?? this.#open(id, isFollowed);
    watch.observers.add(observer);
    watch.isFollowedInTime ||= isFollowed;
    this.#check(watch);
    return () => {
      if (!watch.observers.delete(observer) || watch.observers.size > 0) return;
      this.#watches.delete(id);
      this.#forgetJobOf(watch);
      if (this.#watches.size === 0) void this.#polls.stop();
    };
  }

  /** With no id, any job may have changed. */
  checkNow(id?: string): void {
    if (id === undefined) return this.#watches.forEach((watch) => this.#check(watch));
    const watch = this.#watches.get(id);
    if (watch) this.#check(watch);
    this.#duplicates.get(id)?.forEach((each) => this.#check(each));
  }

  close(): void {
    this.#isClosed = true;
    for (const watch of this.#watches.values()) fail(watch, shutDown());
  }

  #open(id: string, isFollowed: boolean): Watch {
    const pause = FIRST_PAUSE_MILLIS;
    const pollAt = performance.now() + pause;
    const observers = new Set<JobObserver>();
    const watch = { id, observers, isFollowed, isFollowedInTime: false, pause, pollAt };
    this.#watches.set(id, watch);
    if (this.#watches.size === 1) void this.#polls.start();
    this.#polls.pollIn(pause);
    return watch;
  }

  /** Each job is polled less and less often, on its own account. */
  #poll(): void {
    const now = performance.now();
    let next = Infinity;
    for (const watch of this.#watches.values()) {
      if (watch.pollAt <= now) {
        watch.pause = Math.min(2 * watch.pause, LONGEST_PAUSE_MILLIS);
        watch.pollAt = now + watch.pause;
        this.#check(watch);
      }
      next = Math.min(next, watch.pollAt);
    }
    this.#polls.pollIn(Math.max(next - now, FIRST_PAUSE_MILLIS));
  }

  #check(watch: Watch): void {
    if (this.#unchecked.add(watch).size === 1) void this.#checks.add();
  }

  async #checkAll(): Promise<void> {
    const unchecked = [...this.#unchecked].filter(({ observers }) => observers.size > 0);
    this.#unchecked.clear();
    for (const watches of batchesOf(unchecked)) {
      try {
        await this.#read(watches);
      } catch (error) {
        // The jobs outlast an outage, and so do those who wait for them.
        if (this.engine.isOutage(error)) return;
        for (const watch of watches) fail(watch, error);
      }
    }
  }

  async #read(watches: readonly Watch[]): Promise<void> {
    const unseen = watches.filter(({ jobId }) => jobId === undefined).map(({ id }) => id);
    const isUpToDate = unseen.length === 0 || (await this.catchUp(unseen));
    this.#subscribe();
    await this.#follow(watches.filter(({ isFollowed }) => !isFollowed));
    const jobs = await this.engine.reader.get(watches.map(({ id }) => id));
    watches.forEach((watch, index) => {
      const job = jobs[index];
      if (job) this.#tell(watch, job);
      else if (isUpToDate || watch.jobId) fail(watch, new JobNotFoundError(watch.id));
      else watch.isFollowed = false;
    });
  }

  #tell(watch: Watch, job: StoredJob): void {
    if (watch.observers.size === 0) return;
    if (watch.jobId !== job.id) {
      this.#forgetJobOf(watch);
      watch.jobId = job.id;
      if (job.id !== watch.id) {
        this.#duplicates.set(job.id, (this.#duplicates.get(job.id) ?? new Set<Watch>()).add(watch));
        // News of that job may have come before we knew whose it was.
        this.#check(watch);
      }
    }
    watch.isFollowedInTime ||= watch.isFollowed && !isFinished(job.state);
    for (const observer of [...watch.observers]) observer.next(job, watch.isFollowedInTime);
  }

  #forgetJobOf(watch: Watch): void {
    const others = this.#duplicates.get(watch.jobId ?? '');
    if (others?.delete(watch) && others.size === 0) this.#duplicates.delete(watch.jobId!);
  }

  /** No read waits for it. What has changed meanwhile is read afterwards. */
  #subscribe(): void {
    if (this.#isSubscribed) return;
    this.#isSubscribed = true;
    this.engine.reader
      .subscribe((id) => this.checkNow(id))
      .then(
        () => this.checkNow(),
        () => void (this.#isSubscribed = false),
      );
  }

  /** A store that is full or read-only can still be polled. */
  async #follow(watches: readonly Watch[]): Promise<void> {
    if (watches.length === 0) return;
    try {
      await this.engine.reader.follow(watches.map(({ id }) => id));
      for (const watch of watches) watch.isFollowed = true;
    } catch (error) {
      this.onTrouble(error);
    }
  }
}

function fail({ observers }: Watch, error: unknown): void {
  for (const observer of [...observers]) observer.error(error);
}

export function shutDown(): Error {
  return new Error('The application has shut down while it waited for a job.');
}
