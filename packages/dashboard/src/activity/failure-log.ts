import { clip, stackOf, summaryOf } from '../task-text.js';

export const FAILURE_LIMIT = 200;

export interface Occurrence {
  readonly kind: 'failed' | 'rejected' | 'recovered';
  readonly name: string;
  readonly executor: string | undefined;
  readonly error: unknown;
  readonly arguments?: string | undefined;
}

export interface Failure extends Omit<Occurrence, 'error'> {
  readonly id: number;
  readonly error: string;
  readonly stack: string | undefined;
  readonly count: number;
  readonly lastAt: number;
}

/** Keeps text only. Repeats share a row, so a flood of one failure does not push the others out. */
export class FailureLog {
  /** In order of their last occurrence. */
  readonly #failures = new Map<string, Failure>();
  #nextId = 1;

  add({ error, ...occurrence }: Occurrence): void {
    const { kind, executor } = occurrence;
    const name = clip(occurrence.name);
    const summary = summaryOf(error);
    const key = JSON.stringify([kind, name, executor, summary]);
    const earlier = this.#failures.get(key);
    this.#failures.delete(key);
    this.#failures.set(key, {
      ...occurrence,
      name,
      id: earlier?.id ?? this.#nextId++,
      error: summary,
      stack: earlier?.stack ?? (kind === 'rejected' ? undefined : stackOf(error)),
      count: (earlier?.count ?? 0) + 1,
      lastAt: Date.now(),
    });
    if (this.#failures.size > FAILURE_LIMIT) {
      this.#failures.delete(this.#failures.keys().next().value!);
    }
  }

  latestFirst(): Failure[] {
    return [...this.#failures.values()].reverse();
  }
}
