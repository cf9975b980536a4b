import { kindOf } from 'nestjs-async/internal';
import { errorClassName } from 'nestjs-async/internal/codec';
import { clip, errorText, summaryOf, type ErrorText } from '../text.js';
import type { Outcome } from './load-history.js';

const ROW_LIMIT = 200;

/** The most rows of one task and one error class. Further messages share one more row. */
const FAMILY_LIMIT = 5;

/** Numbers do not tell messages apart, except for an HTTP status. */
const STATUS = /(?:status|code|HTTP|answered)\W{1,3}(\d{3})\b/i;

export interface Occurrence {
  /** What became of the call. */
  readonly outcome: Exclude<Outcome, 'completed'>;
  readonly name: string;
  readonly error: unknown;
  readonly arguments?: string | undefined;
}

export interface Failure {
  readonly id: number;
  readonly name: string;
  /** The summary is of the latest error, and the trace is of the first. */
  readonly error: ErrorText;
  readonly arguments: string | undefined;
  readonly counts: Partial<Record<Occurrence['outcome'], number>>;
  readonly lastAt: number;
}

/** Keeps text only. Errors of one kind share a row, so a flood does not push the others out. */
export class FailureLog {
  /** In the order of their last occurrence. */
  readonly #rows = new Map<string, { family: string; failure: Failure }>();
  readonly #familySizes = new Map<string, number>();
  #nextId = 1;

  add({ outcome, name, error, arguments: shown }: Occurrence): void {
    const summary = summaryOf(error);
    const family = JSON.stringify([kindOf(name), errorClassName(error)]);
    let key = JSON.stringify([family, clip(name), kindOf(summary), STATUS.exec(summary)?.[1]]);
    if (!this.#rows.has(key) && (this.#familySizes.get(family) ?? 0) >= FAMILY_LIMIT) key = family;

    const earlier = this.#rows.get(key)?.failure;
    const failure: Failure = {
      id: earlier?.id ?? this.#nextId++,
      name: clip(name),
      error: { summary, trace: (earlier?.error ?? errorText(error)).trace },
      arguments: shown ?? (earlier?.name === name ? earlier.arguments : undefined),
      counts: { ...earlier?.counts, [outcome]: (earlier?.counts[outcome] ?? 0) + 1 },
      lastAt: Date.now(),
    };
    this.#remove(key);
    this.#rows.set(key, { family, failure });
    this.#resize(family, 1);
    if (this.#rows.size > ROW_LIMIT) this.#remove(this.#rows.keys().next().value!);
  }

  latestFirst(): Failure[] {
    return Array.from(this.#rows.values(), ({ failure }) => failure).reverse();
  }

  #remove(key: string): void {
    const row = this.#rows.get(key);
    this.#rows.delete(key);
    if (row) this.#resize(row.family, -1);
  }

  #resize(family: string, change: number): void {
    const size = (this.#familySizes.get(family) ?? 0) + change;
    if (size > 0) this.#familySizes.set(family, size);
    else this.#familySizes.delete(family);
  }
}
