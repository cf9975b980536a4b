import { Logger } from '@nestjs/common';
import type { AsyncRuntime } from '../async-runtime.js';
import { inCleanContext } from '../context/clean-context.js';
import { threadRole } from '../process-wide.js';
import { logError } from '../task/uncaught-errors.js';
import { endsWithin } from '../time/timers.js';
import { PendingWork } from './pending-work.js';

/** A companion's part in boot and shutdown. The steps are listed in their order. */
export interface LifecycleParticipant {
  /** After discovery, before any `onModuleInit`. An error fails the boot. */
  init?(): void | Promise<void>;
  /** After every `onApplicationBootstrap`: begin work of your own. Not called in a pool's thread. */
  start?(): void | Promise<void>;
  /** Shutdown begins: start no more work. It is called even if `init` or `start` was not. */
  stop?(): void | Promise<void>;
  /** Every task has ended or was abandoned, and the application's databases are still open. */
  drained?(): void | Promise<void>;
  /** After every other module's shutdown hooks: close what you opened. Last added, first closed. */
  close?(): void | Promise<void>;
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

  constructor(private readonly runtime: AsyncRuntime) {}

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
    if (threadRole.isPoolThread) return;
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
    for (const executor of this.runtime.executors.all()) executor.abandon(occasion);
    this.runtime.retrier.abandon(occasion);
  }

  async #stopAndDrain(): Promise<void> {
    const stopping = this.#step('stop', this.#participants);
    await this.#drain(stopping);
    const unfinished = new Set([...this.requests.names(), ...this.runtime.pending.names()]);
    if (unfinished.size > 0) logger.warn(`Shutting down during: ${[...unfinished].join(', ')}`);
    await this.#step('drained', this.#participants);
  }

  async #drainLateCalls(): Promise<void> {
    if (!this.runtime.isIdle) await this.#drain(Promise.resolve());
  }

  async #drain(stopping: Promise<void>): Promise<void> {
    const drain = async (): Promise<void> => {
      await stopping;
      do await this.requests.idle().then(() => this.runtime.idle());
      while (!this.requests.isIdle);
    };
    if (await endsWithin(this.#timeLeft, drain())) return;

    this.abandon(`the shutdownTimeout of ${this.shutdownTimeout} ms ran out`);
    // onUncaughtError may be storing what was abandoned.
    const { pending } = this.runtime;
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
