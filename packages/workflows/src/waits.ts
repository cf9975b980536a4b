import type { ValueCodec } from 'nestjs-async/internal/codec';
import { countsOf, keyOf, type OperationOutcome } from 'nestjs-async/internal/durable';
import type { ChildGroup, StoredSignal } from 'nestjs-async/internal/engine';
import { hasEnded } from './children.js';
import type { Journal } from './journal.js';
import type { Operation } from './operations.js';

export interface EndedWait {
  readonly operation: Operation;
  readonly outcome: OperationOutcome;
}

/** Decides from the inbox which wait ends next. */
export class Waits {
  readonly #decoded = new WeakMap<StoredSignal, unknown>();

  constructor(
    private readonly journal: Journal,
    private readonly codec: ValueCodec,
  ) {}

  /**
   * In the order in which things have happened, and not in which they are found: a signal from before
   * a deadline wins, even if no worker was there to see it.
   */
  next(operations: readonly Operation[]): EndedWait | undefined {
    const { history, groups, readAt } = this.journal;
    let first: (EndedWait & { at: number }) | undefined;
    const offer = (operation: Operation, at: number, outcome: OperationOutcome): void => {
      // A wait from an earlier turn may have lost a race unseen, so the later one gets a signal.
      const isNewer = outcome.signal && operation.turn > (first?.operation.turn ?? 0);
      const isSameSignal = outcome.signal !== undefined && outcome.signal === first?.outcome.signal;
      const isEarlier =
        at === first?.at ? comesFirst(outcome, first.outcome) : at < (first?.at ?? Infinity);
      if (isSameSignal ? isNewer : isEarlier) first = { operation, outcome, at };
    };

    for (const operation of operations) {
      const { name, wish } = operation;
      const { outcome, isStored, isGivenUp } = history.get(name);
      const isWait = wish.kind === 'sleep' || wish.kind === 'signal' || isStored;
      if (!isWait || outcome || isGivenUp) continue;
      const { request } = history.requests.get(name)!;
      const { until = Infinity } = request;
      const group = groups.get(keyOf(request));
      if (isStored && !group) continue;
      // The store does not tell when a group has ended, so it is given the benefit of the doubt.
      if (group && hasEnded(group)) return { operation, outcome: outcomeOf(group, wish.kind) };
      const signal = wish.kind === 'signal' && this.#signalFor(operation, until);
      if (signal) offer(operation, signal.at, { signal: signal.position, value: signal.value });
      else if (until <= readAt) offer(operation, until, group ? { failure: 'timeout' } : {});
    }
    return first;
  }

  /** The waits in doubt whose signals one of these would take, the oldest signal first. */
  inTheWayOf(operations: readonly Operation[]): string[] {
    const { history, signals } = this.journal;
    const waits = operations.filter(({ wish }) => wish.kind === 'signal');
    if (waits.length === 0) return [];
    const positionOf = (name: string): number => history.get(name).outcome!.signal!;
    return history
      .where(({ isInDoubt, turn }) => !!isInDoubt && !!turn)
      .filter((name) => {
        const signal = signals.find(({ position }) => position === positionOf(name))!;
        return waits.some((wait) => this.#isFor(wait, signal));
      })
      .sort((left, right) => positionOf(left) - positionOf(right));
  }

  #signalFor(operation: Operation, until: number): StoredSignal | undefined {
    const { signals, history } = this.journal;
    return signals.find(
      (signal) =>
        !history.takenSignals.has(signal.position) &&
        signal.at <= until &&
        this.#isFor(operation, signal),
    );
  }

  #isFor({ wish, terms }: Operation, signal: StoredSignal): boolean {
    if (wish.kind !== 'signal') return false;
    return (
      terms!.includes(signal.key) || wish.classes.some((type) => this.#read(signal) instanceof type)
    );
  }

  #read(signal: StoredSignal): unknown {
    if (!this.#decoded.has(signal)) {
      const { value } = signal;
      const isKnown = value && this.codec.canDecode(value);
      this.#decoded.set(signal, isKnown ? this.codec.decode(value).result : undefined);
    }
    return this.#decoded.get(signal);
  }
}

/** Within one millisecond, signals keep their order, and come before deadlines. */
const comesFirst = (left: OperationOutcome, right: OperationOutcome): boolean =>
  (left.signal ?? Infinity) < (right.signal ?? Infinity);

function outcomeOf(group: ChildGroup, kind: string): OperationOutcome {
  if (kind === 'join') return { children: countsOf(group) };
  if (group.dead > 0) return { failure: 'dead', error: group.error };
  return group.cancelled > 0 ? { failure: 'cancelled' } : { value: group.result };
}
