/**
 * Counts how often each call was made, by 52 bits of its hash. A `Map` of a million calls would take
 * 50 MB of heap, so those that were made once are in a hash table of plain numbers.
 */
export class CallCounts {
  #table = new Float64Array(64);
  #size = 0;
  readonly #repeated = new Map<number, number>();

  /** @returns the count, with this call */
  add(hexHash: string): number {
    // Zero stands for a free slot.
    const key = Number.parseInt(hexHash.slice(0, 13), 16) + 1;
    if (!insert(this.#table, key)) {
      const count = (this.#repeated.get(key) ?? 1) + 1;
      this.#repeated.set(key, count);
      return count;
    }
    if (++this.#size > this.#table.length * 0.8) {
      const full = this.#table;
      this.#table = new Float64Array(full.length * 2);
      for (const each of full) if (each !== 0) insert(this.#table, each);
    }
    return 1;
  }
}

/** False if the table has the key already. */
function insert(table: Float64Array, key: number): boolean {
  let slot = key % table.length;
  while (table[slot] !== 0) {
    if (table[slot] === key) return false;
    slot = (slot + 1) % table.length;
  }
  table[slot] = key;
  return true;
}
