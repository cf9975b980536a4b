import type { Payload } from 'nestjs-async/internal/codec';
import type { OnChange } from './changes.js';
import type { IncomingJob, JobWriter } from './job-writer.js';
import type { Lanes } from './lanes.js';
import type { Store } from './store.js';
import type { Tickets, Version1Row } from './tickets.js';

/** What a row of pg-boss, or a dead letter, holds in format 1. */
interface Envelope extends Payload {
  readonly id: string;
  readonly name: string;
  readonly attempt: number;
}

interface DeadLetterRow {
  readonly queue: string;
  readonly envelope: Envelope;
  readonly error: string;
  readonly failedAt: Date;
}

/** Jobs can be a megabyte each. */
const STEP = 200;

/**
 * Moves jobs and dead letters of format 1 into today's tables, each step in one transaction. It is
 * no part of the migration, because a process that writes format 1 may still be running. That one
 * never sees a job of format 2, and keeps each job that it has claimed.
 */
export class Version1 {
  constructor(
    private readonly store: Store,
    private readonly tickets: Tickets,
    private readonly lanes: Lanes,
    private readonly writer: JobWriter,
    private readonly onChange: OnChange,
  ) {}

  /**
   * @param names the methods of this process
   * @param withLapsed whether a late heartbeat can be trusted to mean a dead worker
   * @returns whether there may be more
   */
  async adopt(names: string[], withLapsed: boolean): Promise<boolean> {
    const { changes, isFull } = await this.store.transaction(async (store) => {
      const rows = await this.tickets.takeVersion1(store, { names, withLapsed, limit: STEP });
      const written = rows.length > 0 ? await this.writer.add(store, rows.map(jobOf)) : undefined;
      const letters = await this.#adoptDeadLetters(store);
      return { changes: written?.changes ?? [], isFull: Math.max(rows.length, letters) === STEP };
    });
    changes.forEach(this.onChange);
    return isFull;
  }

  async #adoptDeadLetters(store: Store): Promise<number> {
    const table = `${store.schema}.durable_dead_letters`;
    const rows = await store.rows<DeadLetterRow>(
      `WITH taken AS (
         DELETE FROM ${table} WHERE id = ANY (ARRAY(
           SELECT id FROM ${table} ORDER BY position LIMIT ${STEP} FOR UPDATE SKIP LOCKED))
         RETURNING *)
       SELECT queue, envelope, error, failed_at AS "failedAt" FROM taken ORDER BY position`,
    );
    if (rows.length === 0) return 0;
    const letters = rows.map(({ queue, envelope, error, failedAt }) => {
      const job = { ...fieldsOf(envelope), queue };
      return { ...job, lane: this.lanes.of(job).id, error: readError(error), at: failedAt };
    });
    await this.lanes.create(store, letters);
    await store.rows(
      `INSERT INTO ${store.jobs} (id, queue, name, lane, call, attempt, error, created_at, run_at,
                                  finished_at, state, priority, has_started)
       SELECT *, at, at, 'dead', 0, true FROM json_to_recordset($1)
           AS (id uuid, queue text, name text, lane text, call json, attempt int, error jsonb, at timestamptz)
           ON CONFLICT (id) DO NOTHING`,
      [JSON.stringify(letters)],
    );
    return rows.length;
  }
}

function fieldsOf({ id, name, attempt, payload, classes }: Envelope): Omit<IncomingJob, 'queue'> {
  return { id, name, attempt, call: { payload, classes } };
}

function jobOf({ queue, data, dedupeKey, runAt, createdAt }: Version1Row): IncomingJob {
  return {
    ...fieldsOf(data as Envelope),
    queue,
    runAt: runAt.getTime(),
    createdAt: createdAt.getTime(),
    keys: { dedupe: dedupeKey ?? undefined },
  };
}

/** Format 1 kept half of a surrogate pair, which jsonb refuses. */
function readError(text: string): unknown {
  return JSON.parse(text, (_, value: unknown) =>
    typeof value === 'string' ? value.toWellFormed() : value,
  );
}
