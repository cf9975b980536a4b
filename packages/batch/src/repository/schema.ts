import { migrationSql, type Schema } from 'nestjs-async/internal/sql';

export const BATCH_SCHEMA: Schema = {
  component: 'batch',
  migrations: [
    `
CREATE TABLE nestjs_async.batch_instances (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  job text NOT NULL,
  params text NOT NULL,
  params_hash text NOT NULL,
  UNIQUE (job, params_hash)
);

CREATE TABLE nestjs_async.batch_executions (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  instance_id bigint NOT NULL REFERENCES nestjs_async.batch_instances ON DELETE CASCADE,
  status text NOT NULL DEFAULT 'running',
  stop_requested boolean NOT NULL DEFAULT false,
  lease_until timestamptz NOT NULL,
  started_at timestamptz NOT NULL DEFAULT now(),
  ended_at timestamptz,
  error text
);
CREATE INDEX ON nestjs_async.batch_executions (instance_id, id);

-- A chunk locks its row here and no other, so it never holds up the renewal of the lease.
CREATE TABLE nestjs_async.batch_steps (
  execution_id bigint NOT NULL REFERENCES nestjs_async.batch_executions ON DELETE CASCADE,
  name text NOT NULL,
  ordinal integer NOT NULL,
  status text NOT NULL,
  position text,
  commits bigint NOT NULL,
  written bigint NOT NULL,
  filtered bigint NOT NULL,
  skipped bigint NOT NULL,
  total bigint,
  items_per_second double precision,
  PRIMARY KEY (execution_id, name)
);

CREATE TABLE nestjs_async.batch_skips (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  execution_id bigint NOT NULL,
  step text NOT NULL,
  phase text NOT NULL,
  position text,
  error_name text NOT NULL,
  error_message text NOT NULL,
  skipped_at timestamptz NOT NULL DEFAULT now(),
  FOREIGN KEY (execution_id, step) REFERENCES nestjs_async.batch_steps ON DELETE CASCADE
);
CREATE INDEX ON nestjs_async.batch_skips (execution_id, id);`,
  ],
};

/** What `BatchModule` runs at boot, for a team that applies its migrations itself. */
export function batchMigrationSql(): string {
  return migrationSql(BATCH_SCHEMA);
}
