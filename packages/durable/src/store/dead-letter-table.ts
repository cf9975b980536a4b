import { randomUUID } from 'node:crypto';
import { readOptions } from 'nestjs-async/internal';
import { DEFAULT_PAGE_LIMIT, pageOf, pageParsers, storedError } from 'nestjs-async/internal/sql';
import type { Queryable } from 'nestjs-async/internal/sql';
import type { DeadLetter, DeadLetterPage, DeadLetterQuery } from '../durable-jobs.js';
import { parseQueueName } from '../durable-options.js';
import { UNTRIED, type Envelope } from '../format/envelope.js';
import type { Claim, JobStore } from './job-store.js';

const TABLE = 'nestjs_async.durable_dead_letters';

// Numbers, times and JSON are read as text, so that the application's own type parsers change nothing.
type Row = Record<'id' | 'jobId' | 'queue' | 'name' | 'attempts' | 'millis' | 'error', string>;

const queryParsers = { queue: parseQueueName, ...pageParsers };

/** Text that is no UUID names no dead letter, and PostgreSQL would answer it with an error. */
function asUuid(id: string): string | null {
  const text = String(id).trim();
  return /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(text) ? text : null;
}

/**
 * Jobs that have failed for good. They have a table of their own because a pg-boss queue is paged
 * from a row that must still exist, and people page through these in order to remove them.
 */
export class DeadLetterTable {
  constructor(private readonly store: JobStore) {}

  /** Moves a job here from its queue. False if the claim was lost. */
  bury(claim: Claim, error: unknown): Promise<boolean> {
    const { queue, envelope } = claim;
    const { id, name, attempt } = envelope;
    return this.store.database.transaction(async (tx) => {
      if (!(await this.store.removeIn(tx, claim))) return false;
      await tx.query(
        `INSERT INTO ${TABLE} (id, queue, name, attempts, error, envelope)
         VALUES ($1, $2, $3, $4, $5, $6::text::jsonb)`,
        [id, queue, name, attempt, JSON.stringify(storedError(error)), JSON.stringify(envelope)],
      );
      return true;
    });
  }

  async revive(id: string): Promise<boolean> {
    const letter = await this.#find(id);
    if (!letter) return false;
    await this.store.ensureQueue(letter.queue);
    return this.store.database.transaction(async (tx) => {
      if (!(await this.delete(id, tx))) return false;
      const envelope = { ...letter.envelope, ...UNTRIED };
      // Without its dedupe key, so that a later job cannot swallow it.
      await this.store.addIn(tx, letter.queue, { rowId: randomUUID(), envelope, delay: 0 });
      return true;
    });
  }

  async delete(id: string, sql: Queryable = this.store.database): Promise<boolean> {
    const { rows } = await sql.query(`DELETE FROM ${TABLE} WHERE id = $1 RETURNING 1`, [
      asUuid(id),
    ]);
    return rows.length > 0;
  }

  async envelopeOf(id: string): Promise<Envelope | undefined> {
    return (await this.#find(id))?.envelope;
  }

  async counts(): Promise<Map<string, number>> {
    const { rows } = await this.store.database.query<{ queue: string; count: string }>(
      `SELECT queue, count(*)::text AS count FROM ${TABLE} GROUP BY queue`,
    );
    return new Map(rows.map(({ queue, count }) => [queue, Number(count)]));
  }

  async page(query: DeadLetterQuery): Promise<DeadLetterPage> {
    const {
      queue,
      after,
      limit = DEFAULT_PAGE_LIMIT,
    } = readOptions(query, queryParsers, 'deadLetters');
    const { rows } = await this.store.database.query<Row>(
      `SELECT position::text AS id, id AS "jobId", queue, name, attempts::text, error,
              (extract(epoch FROM failed_at) * 1000)::text AS millis
         FROM ${TABLE} letter
        WHERE ($1::text IS NULL OR queue = $1) AND ($2::bigint IS NULL OR position < $2)
        ORDER BY letter.position DESC
        LIMIT $3`,
      [queue ?? null, after ?? null, limit + 1],
    );
    return pageOf(rows, limit, (row) => ({
      id: row.jobId,
      queue: row.queue,
      name: row.name,
      attempts: Number(row.attempts),
      failedAt: new Date(Number(row.millis)),
      error: JSON.parse(row.error) as DeadLetter['error'],
    }));
  }

  async #find(id: string): Promise<{ queue: string; envelope: Envelope } | undefined> {
    const { rows } = await this.store.database.query<{ queue: string; envelope: string }>(
      `SELECT queue, envelope::text FROM ${TABLE} WHERE id = $1`,
      [asUuid(id)],
    );
    const [row] = rows;
    return row && { queue: row.queue, envelope: JSON.parse(row.envelope) as Envelope };
  }
}
