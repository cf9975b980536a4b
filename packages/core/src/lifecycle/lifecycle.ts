import { Logger } from '@nestjs/common';
import { inCleanContext } from '../context/clean-context.js';
import { logError } from '../log/log-error.js';
import type { LifecycleParticipant } from '../seams/lifecycle.js';
import { endsWithin } from '../time/timers.js';
import { PendingWork } from './pending-work.js';

/** The application's tasks, as shutdown sees them. */
export interface Work {
  readonly pending: PendingWork;
  readonly isIdle: boolean;
  idle(): Promise<void>;
  /** Aborts and reports every unfinished task. */
  abandon(reason: string): Promise<void>;
  /** The same in one go, for a process that is exiting. */
  abandonNow(reason: string): void;
}

/** Past `shutdownTimeout`, the time that each remaining step still gets. */
const GRACE_MILLIS = 1_500;

const logger = new Logger('AsyncModule');

/** Leads the participants through boot, and through the one shutdown. */
export class Lifecycle {
  shutdownTimeout = 25_000;
  /** Requests in flight. Shutdown waits for them, because they may still submit tasks. */
  readonly requests = new PendingWork();
  readonly #participants: LifecycleParticipant[] = [];
  #deadline: number | undefined;
  #graceEnd: number | undefined;
  #stopped: Promise<void> | undefined;
  #closed: Promise<void> | undefined;

  constructor(private readonly work: Work) {}

  get isShuttingDown(): boolean {
    return this.#deadline !== undefined;
  }

  add(participant: LifecycleParticipant): void {
    this.#participants.push(participant);
  }

  async init(): Promise<void> {
    for (const participant of this.#participants) await participant.init?.();
  }

  async start(): Promise<void> {
    for (const participant of this.#participants) {
      if (!this.isShuttingDown) await inCleanContext(() => participant.start?.());
    }
  }

  /** A failed boot returns no application that the user could close, so pools and threads would stay. */
  async closeIfFails(bootStep: () => Promise<void>): Promise<void> {
    try {
      await bootStep();
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  /** Stops the intake and drains. Calling it again drains what was submitted since. */
  stop(): Promise<void> {
    if (this.#stopped) return this.#stopped.then(() => this.#drainLateCalls());
    this.#deadline = performance.now() + this.shutdownTimeout;
    return (this.#stopped = this.#stopAndDrain());
  }

  close(): Promise<void> {
    if (this.#closed) return this.#closed.then(() => this.#drainLateCalls());
    return (this.#closed = this.stop().then(async () => {
      for (const participant of this.#participants.toReversed()) {
        await this.#step('close', [participant]);
      }
    }));
  }

  /** Aborts and reports every unfinished task. */
  abandon(occasion: string): void {
    this.work.abandonNow(occasion);
  }

  async #stopAndDrain(): Promise<void> {
    const stopping = this.#step('stop', this.#participants);
    await this.#drain(stopping);
    const unfinished = new Set([...this.requests.names(), ...this.work.pending.names()]);
    if (unfinished.size > 0) logger.warn(`Shutting down during: ${[...unfinished].join(', ')}`);
    await this.#step('drained', this.#participants);
  }

  async #drainLateCalls(): Promise<void> {
    if (!this.work.isIdle) await this.#drain(Promise.resolve());
  }

  async #drain(stopping: Promise<void>): Promise<void> {
    const drain = async (): Promise<void> => {
      await stopping;
      do await this.requests.idle().then(() => this.work.idle());
      while (!this.requests.isIdle);
    };
    if (await endsWithin(this.#timeLeft, drain())) return;

    await this.work.abandon(`the shutdownTimeout of ${this.shutdownTimeout} ms ran out`);
    // onUncaughtError may be storing what was abandoned.
    const { pending } = this.work;
    this.#graceEnd ??= performance.now() + GRACE_MILLIS;
    await endsWithin(Math.max(this.#graceEnd - performance.now(), 0), pending.idle());
  }

  /** A participant that fails or hangs keeps no other from its turn. */
  async #step(
    step: 'stop' | 'drained' | 'close',
    participants: readonly LifecycleParticipant[],
  ): Promise<void> {
    const all = participants.map(async (participant) => {
      try {
        await participant[step]?.();
      } catch (error) {
        logError(`${participant.constructor.name} failed at shutdown`, error);
      }
    });
    await endsWithin(Math.max(this.#timeLeft, GRACE_MILLIS), Promise.all(all));
  }

  get #timeLeft(): number {
    return Math.max(this.#deadline! - performance.now(), 0);
  }
}
