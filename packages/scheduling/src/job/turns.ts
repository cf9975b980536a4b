/** The runs that are under way on this node. By name, so it holds for a job that is added again. */
export class Turns {
  readonly #taken = new Map<string, Set<Promise<void>>>();

  isTaken(job: string): boolean {
    return this.#taken.has(job);
  }

  /** @returns the function that ends the turn */
  take(job: string): () => void {
    let resolve!: () => void;
    const ended = new Promise<void>((resolveEnded) => (resolve = resolveEnded));
    const turns = this.#taken.get(job) ?? new Set();
    this.#taken.set(job, turns.add(ended));
    return () => {
      turns.delete(ended);
      if (turns.size === 0) this.#taken.delete(job);
      resolve();
    };
  }

  /** Waits for the runs that are under way now. Another may have begun by then. */
  async ended(job: string): Promise<void> {
    await Promise.all(Array.from(this.#taken.get(job) ?? []));
  }
}
