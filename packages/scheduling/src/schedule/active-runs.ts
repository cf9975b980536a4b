/** The runs that are under way on this node. By name, so it holds for a schedule that is added again. */
export class ActiveRuns {
  readonly #bySchedule = new Map<string, Set<Promise<void>>>();

  has(name: string): boolean {
    return this.#bySchedule.has(name);
  }

  /** @returns the function that ends the run */
  add(name: string): () => void {
    let resolve!: () => void;
    const ended = new Promise<void>((resolveEnded) => (resolve = resolveEnded));
    const runs = this.#bySchedule.get(name) ?? new Set();
    this.#bySchedule.set(name, runs.add(ended));
    return () => {
      runs.delete(ended);
      if (runs.size === 0) this.#bySchedule.delete(name);
      resolve();
    };
  }

  /** Waits for the runs that are under way now. Another may have begun by then. */
  async ended(name: string): Promise<void> {
    await Promise.all(Array.from(this.#bySchedule.get(name) ?? []));
  }
}
