import { migrationSql, parseSchemaName } from 'nestjs-async/internal/sql';
import type { Database, Schema } from 'nestjs-async/internal/sql';

/** Where one application keeps its batch tables. */
export interface Repository {
  readonly database: Database;
  /** Quoted. */
  readonly schema: string;
}

const version1 = (schema: string): string => `
CREATE TABLE ${schema}.batch_instances (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  job text NOT NULL,
  params text NOT NULL,
  params_hash text NOT NULL,
  UNIQUE (job, params_hash)
);

CREATE TABLE ${schema}.batch_executions (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  instance_id bigint NOT NULL REFERENCES ${schema}.batch_instances ON DELETE CASCADE,
  status text NOT NULL DEFAULT 'running',
  stop_requested boolean NOT NULL DEFAULT false,
  lease_until timestamptz NOT NULL,
  started_at timestamptz NOT NULL DEFAULT now(),
  ended_at timestamptz,
  error text
);
CREATE INDEX ON ${schema}.batch_executions (instance_id, id);

-- A chunk locks its row here and no other, so it never holds up the renewal of the lease.
CREATE TABLE ${schema}.batch_steps (
  execution_id bigint NOT NULL REFERENCES ${schema}.batch_executions ON DELETE CASCADE,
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

CREATE TABLE ${schema}.batch_skips (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  execution_id bigint NOT NULL,
  step text NOT NULL,
  phase text NOT NULL,
  position text,
  error_name text NOT NULL,
  error_message text NOT NULL,
  skipped_at timestamptz NOT NULL DEFAULT now(),
  FOREIGN KEY (execution_id, step) REFERENCES ${schema}.batch_steps ON DELETE CASCADE
);
CREATE INDEX ON ${schema}.batch_skips (execution_id, id);`;

const version2 = (schema: string): string => `
CREATE TABLE ${schema}.batch_previous_positions (
  instance_id bigint NOT NULL REFERENCES ${schema}.batch_instances ON DELETE CASCADE,
  step text NOT NULL,
  commits bigint NOT NULL,
  position text NOT NULL,
  PRIMARY KEY (instance_id, step)
);

ALTER TABLE ${schema}.batch_skips ADD error_details text, ADD item text;

ALTER TABLE ${schema}.batch_executions
  ADD may_resume boolean NOT NULL DEFAULT true,
  ADD crashes integer NOT NULL DEFAULT 0,
  ADD context text,
  ADD error_details text;

-- Version 1 resumed nothing, so someone may have dealt with an old interruption in another way.
UPDATE ${schema}.batch_executions SET may_resume = false
 WHERE status IN ('running', 'stopped') AND coalesce(ended_at, lease_until) < now() - interval '1 day';

CREATE INDEX batch_executions_unfinished ON ${schema}.batch_executions (id)
 WHERE may_resume AND NOT stop_requested AND status IN ('waiting', 'running', 'stopped');

-- See StepStore.checkpoint. A function keeps its plan, which costs more to make than to run.
CREATE FUNCTION ${schema}.batch_checkpoint(
  owner_id bigint, step_name text, new_position text, previous_position text, new_status text,
  new_commits bigint, new_written bigint, new_filtered bigint, new_skipped bigint,
  new_rate double precision
) RETURNS SETOF boolean LANGUAGE plpgsql AS $checkpoint$ BEGIN RETURN QUERY
  WITH execution AS (
    SELECT id, instance_id, stop_requested FROM ${schema}.batch_executions
     WHERE id = owner_id AND status = 'running'
  ), saved AS (
    INSERT INTO ${schema}.batch_steps AS s (execution_id, name, ordinal, position, status,
           commits, written, filtered, skipped, items_per_second)
    SELECT id, step_name, 0, new_position, new_status,
           new_commits, new_written, new_filtered, new_skipped, new_rate FROM execution
        ON CONFLICT (execution_id, name) DO UPDATE
       SET status = excluded.status, position = excluded.position, commits = excluded.commits,
           written = excluded.written, filtered = excluded.filtered,
           skipped = excluded.skipped, items_per_second = excluded.items_per_second
     WHERE s.status <> 'failed' AND s.commits = excluded.commits - 1
    RETURNING name, commits
  ), previous AS (
    INSERT INTO ${schema}.batch_previous_positions
    SELECT instance_id, name, commits, previous_position FROM execution, saved
     WHERE previous_position IS NOT NULL
        ON CONFLICT (instance_id, step) DO UPDATE
       SET commits = excluded.commits, position = excluded.position
  )
  SELECT stop_requested FROM execution, saved;
END $checkpoint$;`;

// batch_previous_positions and the shorter batch_checkpoint are no longer used. A later version can
// drop them: to do it here would fail the jobs that are running during the deploy.
const version3 = (schema: string): string => `
ALTER TABLE ${schema}.batch_steps
  ADD previous_position text,
  ADD checksum bigint,
  ADD ignored bigint NOT NULL DEFAULT 0;

UPDATE ${schema}.batch_steps s SET previous_position = p.position
  FROM ${schema}.batch_executions e, ${schema}.batch_previous_positions p
 WHERE e.id = s.execution_id AND s.status <> 'completed'
   AND (p.instance_id, p.step, p.commits) = (e.instance_id, s.name, s.commits);

ALTER TABLE ${schema}.batch_skips ADD is_committed boolean NOT NULL DEFAULT true;

-- See StepStore.checkpoint. A function keeps its plan, which costs more to make than to run.
CREATE FUNCTION ${schema}.batch_checkpoint(
  owner_id bigint, step_name text, new_position text, new_previous_position text, new_status text,
  new_checksum bigint, new_commits bigint, new_written bigint, new_filtered bigint,
  new_ignored bigint, new_skipped bigint, new_rate double precision
) RETURNS SETOF boolean LANGUAGE plpgsql AS $checkpoint$ BEGIN RETURN QUERY
  WITH execution AS (
    SELECT id, stop_requested FROM ${schema}.batch_executions
     WHERE id = owner_id AND status = 'running'
  ), saved AS (
    INSERT INTO ${schema}.batch_steps AS s
           (execution_id, name, ordinal, status, commits, written, filtered, skipped)
    SELECT id, step_name, 0, new_status, 0, 0, 0, 0 FROM execution
        ON CONFLICT (execution_id, name) DO UPDATE
       SET status = new_status, position = new_position, previous_position = new_previous_position,
           checksum = new_checksum, commits = new_commits, written = new_written,
           filtered = new_filtered, ignored = new_ignored, skipped = new_skipped,
           items_per_second = new_rate
     WHERE s.status <> 'failed' AND s.commits = new_commits - 1
    RETURNING 1
  )
  SELECT stop_requested FROM execution, saved;
END $checkpoint$;`;

export const BATCH_SCHEMA: Schema = {
  component: 'batch',
  migrations: [version1, version2, version3],
};

/** What `BatchModule` runs at boot, for a team that applies its migrations itself. */
export function batchMigrationSql({ schema }: { schema?: string } = {}): string {
  return migrationSql(BATCH_SCHEMA, parseSchemaName(schema, 'batchMigrationSql.schema'));
}
