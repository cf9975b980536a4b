import { Logger } from '@nestjs/common';
import { logError } from '../log/log-error.js';
import type { LifecycleParticipant } from '../seams/lifecycle.js';
import { endsWithin } from '../time/timers.js';
import { Drain } from './drain.js';
import type { Requests } from './requests.js';
import { TimeBudget } from './time-budget.js';
import type { Work } from './work.js';

/** Past `shutdownTimeout`, the time for reports, and for each remaining step of a participant. */
const GRACE_MILLIS = 1_500;

/** The time that a later phase has for its own tasks, if an earlier one has used up the timeout. */
const RESERVE_MILLIS = 1_000;

/** How long new requests may be held back in an application that means to go on serving them. */
const SHORT_HOLD_MILLIS = 1_000;

const logger = new Logger('AsyncModule');

/**
 * Our part in each phase of Nest's shutdown: `onModuleDestroy`, `beforeApplicationShutdown`, the
 * closing of servers, and `onApplicationShutdown`. A database can close in any of the three hooks,
 * so tasks are drained before each. The servers stay open for as long as Nest leaves them open.
 */
export class Shutdown {
  readonly #drain: Drain;
  readonly #budget: TimeBudget;
  readonly #reportBudget = new TimeBudget(GRACE_MILLIS);
  #stopped: Promise<void> | undefined;
  #closed: Promise<void> | undefined;

  constructor(
    private readonly work: Work,
    private readonly requests: Requests,
    private readonly participants: readonly LifecycleParticipant[],
    private readonly timeout: number,
  ) {
    this.#drain = new Drain(work, requests);
    this.#budget = new TimeBudget(timeout);
  }

  /** @param hasGracePeriod whether the application's hooks may keep it serving on purpose */
  stop({ hasGracePeriod = false } = {}): Promise<void> {
    return (this.#stopped ??= this.#stopAndDrain(hasGracePeriod));
  }

  afterDestroyHooks(): Promise<void> {
    return this.#wait((signal) => this.#drain.newTasks(signal));
  }

  /** Nest now waits for open responses. @returns the time that they have */
  beforeServersClose(): number {
    this.requests.httpGate.refuseIfClosed();
    this.#topUpBudget();
    this.#budget.start();
    return this.#budget.left;
  }

  /** A closed TCP server still reads from the connections that it has. */
  afterServersClosed(): Promise<void> {
    const drain = (): Promise<void> => this.#wait((signal) => this.#drain.everything(signal));
    return this.requests.messageGate.closeDuring(drain);
  }

  /** Calling it again drains what was submitted since. */
  async close(): Promise<void> {
    await this.stop();
    await this.afterServersClosed();
    this.#drain.end();
    await (this.#closed ??= this.#closeParticipants());
  }

  async #stopAndDrain(hasGracePeriod: boolean): Promise<void> {
    const { httpCount } = this.requests;
    await this.#wait(async (signal) => {
      await Promise.all(this.participants.map((participant) => runStep(participant, 'stop')));
      await this.#drain.everything(signal);
      if (this.requests.httpCount !== httpCount) await this.#drainArrivals(hasGracePeriod, signal);
    });
    await this.#step('drained', this.participants);
  }

  /**
   * The server has accepted more requests during the drain, and their tasks need the database too.
   * To come to an end, further requests are held back meanwhile.
   */
  #drainArrivals(hasGracePeriod: boolean, timedOut: AbortSignal): Promise<void> {
    const limits = hasGracePeriod ? [timedOut, AbortSignal.timeout(SHORT_HOLD_MILLIS)] : [timedOut];
    const isOver = {
      get aborted() {
        return limits.some(({ aborted }) => aborted);
      },
    };
    return this.requests.httpGate.closeDuring(() => this.#drain.everything(isOver));
  }

  async #wait(drain: (signal: AbortSignal) => Promise<void>): Promise<void> {
    this.#topUpBudget();
    if (await this.#budget.spendOn(drain)) return;

    const reason = `the shutdownTimeout of ${this.timeout} ms ran out`;
    abandonWorkOf(this.participants, reason);
    await this.work.abandon(reason);
    await this.#reportBudget.spendOn((signal) => this.#drain.reports(signal));
    const unfinished = [...this.requests.snapshot()(), ...this.work.pending.entries()];
    const names = new Set(unfinished.map(({ name }) => name));
    if (names.size > 0) logger.warn(`Shutting down during: ${[...names].join(', ')}`);
    this.#drain.writeOffUnfinished();
  }

  #topUpBudget(): void {
    this.#budget.raiseTo(Math.min(this.timeout, RESERVE_MILLIS));
  }

  async #closeParticipants(): Promise<void> {
    for (const participant of this.participants.toReversed()) {
      await this.#step('close', [participant]);
    }
  }

  /** A participant that hangs keeps no other from its turn. */
  async #step(
    step: 'drained' | 'close',
    participants: readonly LifecycleParticipant[],
  ): Promise<void> {
    const all = Promise.all(participants.map((participant) => runStep(participant, step)));
    this.#budget.start();
    await endsWithin(Math.max(this.#budget.left, GRACE_MILLIS), all);
    this.#budget.pause();
  }
}

async function runStep(
  participant: LifecycleParticipant,
  step: 'stop' | 'drained' | 'close',
): Promise<void> {
  try {
    await participant[step]?.();
  } catch (error) {
    logError(`${participant.constructor.name} failed at shutdown`, error);
  }
}

export function abandonWorkOf(participants: readonly LifecycleParticipant[], reason: string): void {
  for (const participant of participants) {
    try {
      participant.abandon?.(reason);
    } catch (error) {
      logError(`${participant.constructor.name} failed at shutdown`, error);
    }
  }
}
