let left = 0;
let onZero = (): void => {};

/** Counts the tasks that have run, since a caller that only fires them cannot tell. */
export const tally = {
  /** Resolves a turn after that many have run, when their callers have gone on too. */
  expect(count: number): Promise<void> {
    left = count;
    return new Promise((resolve) => (onZero = () => void setImmediate(resolve)));
  },

  count(): void {
    if (--left === 0) onZero();
  },
};
