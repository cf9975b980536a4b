import { nextTurn } from '../time/timers.js';

/** A count of unfinished things that can be awaited. */
export class Tally {
  count = 0;
  #waiters: (() => void)[] = [];

  add(): void {
    this.count++;
  }

  remove(): void {
    if (--this.count > 0 || this.#waiters.length === 0) return;
    this.#waiters.splice(0).forEach((wake) => wake());
  }

  /** Resolves when the count has stayed at zero for a turn, which gives follow-ups time to show. */
  async zero(): Promise<void> {
    do {
      if (this.count > 0) await new Promise<void>((wake) => this.#waiters.push(wake));
      await nextTurn();
    } while (this.count > 0);
  }
}

export interface PendingEntry {
  readonly name: string;
  isOpen: boolean;
}

/** Work outside of any executor that shutdown and `settled()` must wait for. */
export class PendingWork {
  onBegin: (() => void) | undefined;
  readonly #tally = new Tally();
  readonly #entries = new Set<PendingEntry>();

  get isIdle(): boolean {
    return this.#tally.count === 0;
  }

  /** @returns the function that marks the end; only its first call counts */
  begin(name: string): () => void {
    const entry = { name, isOpen: true };
    this.#entries.add(entry);
    this.#tally.add();
    this.onBegin?.();
    return () => {
      entry.isOpen = false;
      if (this.#entries.delete(entry)) this.#tally.remove();
    };
  }

  /** The caller remains responsible for a rejection. */
  track<Result>(name: string, work: Promise<Result>): Promise<Result> {
    return work.finally(this.begin(name));
  }

  entries(): PendingEntry[] {
    return [...this.#entries];
  }

  names(): string[] {
    return Array.from(this.#entries, ({ name }) => name);
  }

  idle(): Promise<void> {
    return this.#tally.zero();
  }
}
