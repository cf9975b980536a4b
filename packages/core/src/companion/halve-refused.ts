/**
 * Finds the bad ones among items that were refused together. It writes each half, in order, and
 * halves again any that is refused. `write` gives `false` for that. A single item has no halves, so
 * `write` deals with its refusal itself.
 */
export async function halveRefused<Item>(
  items: readonly Item[],
  write: (part: readonly Item[]) => Promise<boolean>,
): Promise<void> {
  const middle = items.length >> 1;
  for (const half of [items.slice(0, middle), items.slice(middle)]) {
    if (half.length > 0 && !(await write(half)) && half.length > 1) await halveRefused(half, write);
  }
}
