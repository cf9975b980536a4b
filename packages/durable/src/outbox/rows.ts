import type { NewJob } from '../engine/job.js';

/** One `take` ends with the row that passes this size. */
export const BYTES_PER_TAKE = 2_000_000;

export interface Row {
  readonly seq: string;
  readonly job: string;
  /** Milliseconds since it was written, by the database's clock. */
  readonly waited: number;
}

type Origin = Omit<Row, 'job'>;

const origins = new WeakMap<NewJob, Origin>();

/** One line of ASCII, which no driver and no encoding of the caller's connection can change. */
export function toText(job: NewJob): string {
  return JSON.stringify(job).replace(
    /[\u007f-\uffff]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** A row that holds no job gives a stand-in, so that it can be reported and postponed like any other. */
export function toJob({ seq, job: text, waited }: Row): NewJob {
  const stored = parse(text);
  const job = isJob(stored)
    ? { ...stored, ...(stored.delay && { delay: Math.max(0, Math.ceil(stored.delay - waited)) }) }
    : ({ id: `outbox row ${seq}`, queue: 'unknown', name: 'unknown' } as NewJob);
  origins.set(job, { seq, waited });
  return job;
}

export function isJob(value: unknown): value is NewJob {
  const { id, queue, name, call } = Object(value) as Partial<NewJob>;
  return Boolean(id && queue && name && call);
}

/** @param job from `toJob` */
export function originOf(job: NewJob): Origin {
  return origins.get(job)!;
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
