import { Logger } from '@nestjs/common';
import { inCleanContext, logError } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';
import type { BootReport } from './protocol.js';
import { Thread, type ThreadPlan } from './thread.js';

const logger = new Logger('ThreadPool');

/** One executor's threads. Core never runs more tasks than there are threads, so none queues here. */
export class ThreadPool {
  readonly #all = new Set<Thread>();
  #free: Thread[] = [];
  #plan: ThreadPlan | undefined;
  #isClosed = false;

  constructor(
    private readonly executor: string,
    private readonly makePlan: () => ThreadPlan,
  ) {}

  get isClosed(): boolean {
    return this.#isClosed;
  }

  /** Resolves when there are `size` booted threads. */
  async start(size: number): Promise<BootReport> {
    while (this.#all.size < size) this.#free.push(this.#spawn());
    const [report] = await Promise.all(Array.from(this.#all, (thread) => thread.booted));
    return report!;
  }

  /** Starts a thread if none is free: before `start`, or after a replacement has failed to boot. */
  take(): Thread {
    // The latest to be used has the warmest code. With none ready, -1 gives one that is booting.
    const index = this.#free.findLastIndex((thread) => thread.isReady);
    return this.#free.splice(index, 1)[0] ?? this.#spawn();
  }

  release(thread: Thread): void {
    if (this.#all.has(thread)) this.#free.push(thread);
  }

  discard(thread: Thread): Promise<void> {
    this.#all.delete(thread);
    this.#free = this.#free.filter((each) => each !== thread);
    return thread.end();
  }

  /** Resolves when the replacement has booted, or has failed to. */
  async replace(thread: Thread): Promise<void> {
    if (!this.#all.has(thread)) return;
    // Not awaited: a thread that is inside a native call ends only when that returns.
    void this.discard(thread);
    if (this.#isClosed) return;
    try {
      const replacement = this.#spawn({ followsEarlyDeath: !thread.hasWorked });
      this.#free.push(replacement);
      await replacement.booted;
    } catch (error) {
      if (this.#isClosed) return;
      logError(`Executor '${this.executor}' could not replace a thread`, error);
    }
  }

  async close(limit: number): Promise<void> {
    this.#isClosed = true;
    const closeOne = async (thread: Thread): Promise<void> => {
      const subject = `A thread of executor '${this.executor}'`;
      try {
        if (!(await thread.close(limit))) logger.warn(`${subject} did not shut down in time.`);
      } catch (error) {
        logError(`${subject} failed at shutdown`, error);
      }
    };
    await Promise.all(Array.from(this.#all, closeOne));
    this.#all.clear();
    this.#free = [];
  }

  #spawn({ followsEarlyDeath = false } = {}): Thread {
    const onDeath = (cause: unknown): void => {
      if (this.#isClosed) return;
      logger.warn(`An idle thread of executor '${this.executor}' died: ${messageOf(cause)}`);
      // An entry that dies after every boot would keep a core busy. The next task tries again.
      void (followsEarlyDeath && !thread.hasWorked ? this.discard(thread) : this.replace(thread));
    };
    // A replacement is started from within a failed task, and must not keep that task's context.
    const thread = inCleanContext(() => new Thread((this.#plan ??= this.makePlan()), onDeath));
    this.#all.add(thread);
    thread.booted.catch(() => this.discard(thread));
    return thread;
  }
}
