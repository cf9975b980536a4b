const KEY_LIMIT = 200;
const MIN_REUSE_MILLIS = 2_000;
const MAX_REUSE_MILLIS = 60_000;

/** A slow answer is reused for this many times as long as it took. */
const REUSE_FACTOR = 30;

interface Read {
  readonly answer: Promise<unknown>;
  isGoodUntil: number;
  took: number;
}

/**
 * Lets all open pages share one answer from the database. A question is never under way twice, so
 * polls do not pile up in an outage, and the more an answer costs, the less often it is asked for.
 */
export class SharedReads {
  /** The least recently asked first. */
  readonly #reads = new Map<string, Read>();

  /** @param maxReuse in milliseconds, for an answer that must be recent however slow it is */
  get<Answer>(
    key: string,
    ask: () => Promise<Answer>,
    maxReuse = MAX_REUSE_MILLIS,
  ): Promise<Answer> {
    const earlier = this.#reads.get(key);
    const isGood = earlier !== undefined && performance.now() < earlier.isGoodUntil;
    const read = isGood ? earlier : startRead(ask, earlier?.took ?? 0, maxReuse);
    this.#reads.delete(key);
    this.#reads.set(key, read);
    if (this.#reads.size > KEY_LIMIT) this.#reads.delete(this.#reads.keys().next().value!);
    return read.answer as Promise<Answer>;
  }

  /** Whoever has just changed something expects to see it. */
  forget(): void {
    this.#reads.clear();
  }
}

function startRead(ask: () => Promise<unknown>, tookBefore: number, maxReuse: number): Read {
  const startedAt = performance.now();
  const read: Read = { answer: ask(), isGoodUntil: Infinity, took: 0 };
  const reuseFor = (millis: number): void => {
    read.isGoodUntil = startedAt + Math.min(Math.max(millis, MIN_REUSE_MILLIS), maxReuse);
  };
  read.answer.then(
    () => {
      read.took = performance.now() - startedAt;
      // One slow answer, such as the first after an outage, does not make the question expensive.
      reuseFor(REUSE_FACTOR * Math.min(read.took, tookBefore));
    },
    () => reuseFor(0),
  );
  return read;
}
