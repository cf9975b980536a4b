import type { NewJob } from 'nestjs-async/internal/engine';

/** One `take` ends with the row that passes this size. */
export const BYTES_PER_TAKE = 2_000_000;

export interface Row {
  readonly seq: string;
  readonly job: string;
  /** Milliseconds since it was written, by the database's clock. */
  readonly waited: number;
}

export interface TakenRow extends Omit<Row, 'job'> {
  readonly job: NewJob;
}

/** One line of ASCII, which no driver and no encoding of the caller's connection can change. */
export function toText(job: NewJob): string {
  return JSON.stringify(job).replace(
    /[\u007f-\uffff]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** A row that holds no job gives a stand-in, so that it can be reported and postponed like any other. */
export function readRow({ seq, job: text, waited }: Row): TakenRow {
  const stored = parse(text);
  const job = isJob(stored)
    ? { ...stored, ...(stored.delay && { delay: Math.max(0, Math.ceil(stored.delay - waited)) }) }
    : ({ id: `outbox row ${seq}`, queue: 'unknown', name: 'unknown' } as NewJob);
  return { seq, job, waited };
}

export function isJob(value: unknown): value is NewJob {
  const { id, queue, name, call } = Object(value) as Partial<NewJob>;
  return Boolean(id && queue && name && call);
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
