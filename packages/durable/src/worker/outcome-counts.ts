import type { OutcomeCount } from 'nestjs-async/internal/engine';

type Method = Pick<OutcomeCount, 'queue' | 'name'>;
type Ending = OutcomeCount['outcome'];

/** How this process's attempts have ended, by method, since a heartbeat last took the counts. */
export class OutcomeCounts {
  readonly #byName = new Map<string, { queue: string; counts: Map<Ending, number> }>();

  get isEmpty(): boolean {
    return this.#byName.size === 0;
  }

  add({ queue, name }: Method, outcome: Ending, count = 1): void {
    let entry = this.#byName.get(name);
    if (!entry) this.#byName.set(name, (entry = { queue, counts: new Map() }));
    entry.counts.set(outcome, (entry.counts.get(outcome) ?? 0) + count);
  }

  take(): OutcomeCount[] {
    const taken = [...this.#byName].flatMap(([name, { queue, counts }]) =>
      Array.from(counts, ([outcome, count]) => ({ queue, name, outcome, count })),
    );
    this.#byName.clear();
    return taken;
  }

  putBack(taken: readonly OutcomeCount[]): void {
    for (const each of taken) this.add(each, each.outcome, each.count);
  }
}
