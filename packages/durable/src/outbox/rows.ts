import { isControl, type Command, type NewJob } from 'nestjs-async/internal/engine';
import { toAscii } from 'nestjs-async/internal/sql';

/** One `take` ends with the row that passes this size. */
export const BYTES_PER_TAKE = 2_000_000;

/** Only a control's row has this, since a quote within a string is escaped. */
export const CONTROL_MARK = '"control":';

export interface Row {
  readonly seq: string;
  readonly job: string;
  /** Milliseconds since it was written, by the database's clock. */
  readonly waited: number;
}

export interface TakenRow extends Omit<Row, 'job'> {
  /** `undefined` if the row holds none. */
  readonly command: Command | undefined;
}

/** In format 2 a row is always a job, and its `parent` is the job that made the call. */
type StoredCommand = Command | (Omit<NewJob, 'parent'> & { readonly parent: string });

/** One line of ASCII. */
export const toText = (value: Command | string): string => toAscii(JSON.stringify(value));

export function readRow({ seq, job: text, waited }: Row): TakenRow {
  const command = parse(text);
  if (!command || isControl(command) || !command.delay) return { seq, waited, command };
  const delay = Math.max(0, Math.ceil(command.delay - waited));
  return { seq, waited, command: { ...command, delay } };
}

function parse(text: string): Command | undefined {
  let stored: StoredCommand;
  try {
    stored = Object(JSON.parse(text)) as StoredCommand;
  } catch {
    return undefined;
  }
  if ('control' in stored) return stored;
  if (!(stored.id && stored.queue && stored.name && stored.call)) return undefined;
  if (stored.setup !== undefined) return stored as NewJob;
  const { parent, ...job } = stored;
  const setup = (job.keys ?? job.priority) ? 'format 2' : '';
  return typeof parent === 'string' ? { ...job, setup, caller: parent } : { ...job, setup, parent };
}
