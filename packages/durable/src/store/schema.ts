import type { Database, Queryable, Schema } from 'nestjs-async/internal/sql';

/** The tables beside those that pg-boss creates and migrates by itself. */
export const DURABLE_SCHEMA: Schema = {
  component: 'durable',
  migrations: [
    `
CREATE TABLE nestjs_async.durable_identity (id uuid PRIMARY KEY);
INSERT INTO nestjs_async.durable_identity VALUES (gen_random_uuid());

CREATE TABLE nestjs_async.durable_dead_letters (
  id uuid PRIMARY KEY,
  position bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
  queue text NOT NULL,
  name text NOT NULL,
  attempts integer NOT NULL,
  failed_at timestamptz NOT NULL DEFAULT now(),
  -- JSON as text, because jsonb refuses a message with half of a surrogate pair in it.
  error text NOT NULL,
  envelope jsonb NOT NULL
);
CREATE INDEX ON nestjs_async.durable_dead_letters (queue, position);
`,
  ],
};

/** The stored id outlasts a restart and a failover. The rest tells a database from its copy. */
export async function identityOf(sql: Queryable, kind: Database['kind']): Promise<string> {
  const copy =
    kind === 'pglite' ? 'extract(epoch FROM pg_postmaster_start_time())' : 'current_database()';
  const { rows } = await sql.query<{ identity: string }>(
    `SELECT concat(min(id::text), ' ', ${copy}) AS identity FROM nestjs_async.durable_identity`,
  );
  return rows[0]!.identity;
}
