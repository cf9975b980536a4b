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
    const { history, groups, signals, readAt } = this.journal;
    const isWanted = operations.some(({ wish }) => wish.kind === 'signal');
    const free = isWanted
      ? signals.filter(({ position }) => !history.takenSignals.has(position))
      : [];
    let first: (EndedWait & { at: number }) | undefined;
    const offer = (operation: Operation, at: number, outcome: OperationOutcome): void => {
      // A wait from before an `await` may have lost a race unseen, so the later one gets a signal.
      const isNewer = outcome.signal && operation.stretch > (first?.operation.stretch ?? 0);
      const isSameSignal = outcome.signal !== undefined && outcome.signal === first?.outcome.signal;
      const isEarlier =
        at === first?.at ? comesFirst(outcome, first.outcome) : at < (first?.at ?? Infinity);
      if (isSameSignal ? isNewer : isEarlier) first = { operation, outcome, at };
    };

    for (const operation of operations) {
      const { name, wish } = operation;
      const { outcome, isStored } = history.get(name);
      const isWait = wish.kind === 'sleep' || wish.kind === 'signal' || isStored;
      if (!isWait || outcome) continue;
      const { request } = history.requests.get(name)!;
      const { until = Infinity } = request;
      const group = groups.get(keyOf(request));
      if (isStored && !group) continue;
      // The store does not tell when a group has ended, so it is given the benefit of the doubt.
      if (group && hasEnded(group)) return { operation, outcome: outcomeOf(group, wish.kind) };
      const signal = wish.kind === 'signal' && free.find((each) => this.takes(operation, each));
      if (signal) offer(operation, signal.at, { signal: signal.position, value: signal.value });
      else if (until <= readAt) offer(operation, until, group ? { failure: 'timeout' } : {});
    }
    return first;
  }

  /** Whether the signal is of one of the wait's classes, and has come before its deadline. */
  takes({ name, wish, terms }: Operation, signal: StoredSignal): boolean {
    if (wish.kind !== 'signal') return false;
    if (signal.at > (this.journal.history.requests.get(name)!.request.until ?? Infinity))
      return false;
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
  // A job that has completed has an error only if the store has refused its result.
  if (group.dead > 0 || (group.completed > 0 && group.error))
    return { failure: 'dead', error: group.error };
  return group.cancelled > 0 ? { failure: 'cancelled' } : { value: group.result };
}
