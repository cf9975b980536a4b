/** As in Spring, what has no order runs after everything that has one. */
const UNORDERED = Number.MAX_SAFE_INTEGER;

/** Callbacks by their order, and then first come, first served. */
export class HookList {
  #hooks: { run: () => unknown; order: number }[] = [];

  get isEmpty(): boolean {
    return this.#hooks.length === 0;
  }

  add(run: () => unknown, order = UNORDERED): void {
    this.#hooks.push({ run, order });
  }

  /** Runs them one at a time, up to the first failure. Those added meanwhile stay in the list. */
  async run(): Promise<void> {
    const hooks = this.#hooks.sort((one, other) => one.order - other.order);
    this.#hooks = [];
    for (const { run } of hooks) await run();
  }
}
