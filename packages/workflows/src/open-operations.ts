import { keyOf, type History } from 'nestjs-async/internal/durable';
import type { SuspendReason, Suspension } from 'nestjs-async/internal/engine';
import type { Attempts } from './attempts.js';
import type { Body } from './body.js';
import type { Journal } from './journal.js';
import type { Operation } from './operations.js';

/** Tells what each open operation of a body needs next: an attempt, a read of the inbox, or time. */
export class OpenOperations {
  constructor(
    private readonly journal: Journal,
    private readonly attempts: Attempts,
    /** A replay replaces it. */
    private readonly body: () => Body,
  ) {}

  get #history(): History {
    return this.journal.history;
  }

  get #all(): Operation[] {
    return [...this.body().open.values()];
  }

  /** Those that can still let the body go on. */
  get awaited(): Operation[] {
    if (this.body().end) return [];
    return this.#all.filter((each) => !each.answer.isLost && !this.#isLeftEmpty(each));
  }

  /** A signal has come in time for each of these waits, and a later wait has got it. */
  get leftEmpty(): Operation[] {
    return this.#all.filter((each) => this.#isLeftEmpty(each));
  }

  /** Those whose next attempt can start now. */
  get due(): Operation[] {
    return this.#toPerform().filter((each) => this.#retryAtOf(each) === 0);
  }

  /** The groups of the children that are stored. */
  get groups(): string[] {
    const stored = this.#all.filter(({ name }) => this.#history.get(name).isStored);
    return stored.map(({ name }) => keyOf(this.#history.requests.get(name)!.request));
  }

  /**
   * Whether a wait may have ended in a way that the last read could not show. It is worked out and
   * never set, so nothing that happens during a read can be forgotten at its end.
   */
  get needsRead(): boolean {
    const { groups, readAt, age } = this.journal;
    // No wake-up will come for children that had ended by that read.
    if (this.groups.some((group) => !groups.has(group))) return true;
    return this.#timeouts().some((until) => readAt < until && until <= age);
  }

  /** The end of the next backoff, sleep or timeout. */
  get nextDeadline(): number {
    const backoffs = this.#toPerform().map((each) => this.#retryAtOf(each));
    const deadlines = [...backoffs, ...this.#timeouts()];
    return deadlines.reduce((first, each) => Math.min(first, each), Infinity);
  }

  /** For when nothing runs and nothing is due. Missing if there is nothing to wait for. */
  get suspension(): Suspension | undefined {
    const isRetrying = this.#toPerform().length > 0;
    const kinds = this.awaited.map(({ wish }) => wish.kind);
    if (!isRetrying && kinds.length === 0) return undefined;

    let reason: SuspendReason = kinds.includes('signal') ? 'signal' : 'sleep';
    if (kinds.includes('child') || kinds.includes('join')) reason = 'children';
    if (isRetrying) reason = 'retry';
    const deadline = this.nextDeadline;
    return { reason, until: deadline < Infinity ? deadline : undefined, seen: this.journal.seen };
  }

  /** Work that the body has not awaited is finished all the same. Work that has lost a race is not. */
  matters({ wish, answer }: Operation): boolean {
    if (wish.kind === 'job') return true;
    const { end } = this.body();
    return end ? 'result' in end && !answer.isAwaited : !answer.isLost;
  }

  /** For `jobs.steps`. A running step's entry is left alone, since it may be committing its own. */
  noteLosers(): void {
    for (const { name, answer } of this.#all) {
      const { isLost } = answer;
      if (isLost === !!this.#history.get(name).isLost || this.attempts.isRunning(name)) continue;
      this.#history.update(name, { isLost: isLost || undefined });
    }
  }

  /** That is a write, so a worker that has lost the job meanwhile makes no further attempt. */
  endBackoffs(age: number): boolean {
    const ended = this.#toPerform().filter((each) => {
      const retryAt = this.#retryAtOf(each);
      return retryAt > 0 && retryAt <= age;
    });
    for (const { name } of ended) this.#history.update(name, { retryAt: undefined });
    return ended.length > 0;
  }

  /** Ends the backoffs if there are any, and otherwise the next sleep. */
  promote(): void {
    const history = this.#history;
    if (this.endBackoffs(Infinity)) return;
    const [sleep] = this.awaited
      .filter(({ name, wish }) => wish.kind === 'sleep' && !history.get(name).outcome)
      .sort((left, right) => this.#untilOf(left) - this.#untilOf(right));
    if (sleep) history.end(sleep.name, {});
  }

  /** Those that need an attempt, now or after a backoff. Each gets at least one. */
  #toPerform(): Operation[] {
    const hasThrown = 'error' in (this.body().end ?? {});
    return this.#all.filter((operation) => {
      const { name, wish } = operation;
      if (wish.kind === 'sleep' || wish.kind === 'signal' || this.attempts.isRunning(name)) {
        return false;
      }
      const { outcome, isStored, attempts, retryAt } = this.#history.get(name);
      const isNew = attempts === undefined && retryAt === undefined;
      return !outcome && !isStored && ((isNew && !hasThrown) || this.matters(operation));
    });
  }

  /** A child cannot time out before it is stored. */
  #timeouts(): number[] {
    return this.awaited
      .filter(({ name, wish }) => wish.kind !== 'child' || this.#history.get(name).isStored)
      .map((each) => this.#untilOf(each));
  }

  #isLeftEmpty(operation: Operation): boolean {
    const { hasGivenWay } = this.#history.get(operation.name);
    return !!hasGivenWay && this.#untilOf(operation) <= this.journal.readAt;
  }

  #retryAtOf({ name }: Operation): number {
    return this.#history.get(name).retryAt ?? 0;
  }

  #untilOf({ name }: Operation): number {
    return this.#history.requests.get(name)!.request.until ?? Infinity;
  }
}
