const KEY_LIMIT = 200;
const MIN_REUSE_MILLIS = 2_000;
const MAX_REUSE_MILLIS = 60_000;

/** The answer of a scan is reused for this many times as long as it took. */
const REUSE_FACTOR = 20;

/** A busy process makes single answers slow. Only the fastest of this many tells the real cost. */
const SAMPLES = 3;

interface Read<Answer = unknown> {
  readonly answer: Promise<Answer>;
  /** In epoch milliseconds. */
  readonly readAt: number;
  isGoodUntil: number;
  /** Of this read and the ones before it. */
  durations: number[];
}

/**
 * Lets all open pages share one answer from the database. A question is never under way twice, so
 * polls do not pile up in an outage.
 */
export class SharedReads {
  /** The least recently asked first. */
  readonly #reads = new Map<string, Read>();

  get<Answer>(key: string, ask: () => Promise<Answer>): Promise<Answer> {
    return this.#read(key, ask, MIN_REUSE_MILLIS).answer;
  }

  /** For a question that may read many rows. The more it costs, the less often it is asked. */
  async scan<Answer>(
    key: string,
    ask: () => Promise<Answer>,
  ): Promise<{ answer: Answer; readAt: number }> {
    const { answer, readAt } = this.#read(key, ask, MAX_REUSE_MILLIS);
    return { answer: await answer, readAt };
  }

  /** Whoever has just changed something expects to see it. */
  forget(): void {
    this.#reads.clear();
  }

  #read<Answer>(key: string, ask: () => Promise<Answer>, maxReuse: number): Read<Answer> {
    const earlier = this.#reads.get(key) as Read<Answer> | undefined;
    const isGood = earlier !== undefined && performance.now() < earlier.isGoodUntil;
    const read = isGood ? earlier : startRead(ask, earlier?.durations ?? [0], maxReuse);
    this.#reads.delete(key);
    this.#reads.set(key, read);
    if (this.#reads.size > KEY_LIMIT) this.#reads.delete(this.#reads.keys().next().value!);
    return read;
  }
}

function startRead<Answer>(
  ask: () => Promise<Answer>,
  durations: number[],
  maxReuse: number,
): Read<Answer> {
  const startedAt = performance.now();
  const read = { answer: ask(), readAt: Date.now(), isGoodUntil: Infinity, durations };
  const reuseFor = (millis: number): void => {
    read.isGoodUntil = startedAt + Math.min(Math.max(millis, MIN_REUSE_MILLIS), maxReuse);
  };
  read.answer.then(
    () => {
      read.durations = [...durations, performance.now() - startedAt].slice(-SAMPLES);
      reuseFor(REUSE_FACTOR * Math.min(...read.durations));
    },
    () => reuseFor(0),
  );
  return read;
}
