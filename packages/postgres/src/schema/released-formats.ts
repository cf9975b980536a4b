// The migrations of formats 1 and 2, which stood on pg-boss. Never change what they give.

export function outboxTableSql(quotedSchema: string, table: string): string {
  return `
CREATE TABLE ${quotedSchema}.${table} (
  seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  job text NOT NULL,
  written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  not_before timestamptz
  -- To shorten the file, a vacuum would lock the application's transactions out.
) WITH (vacuum_truncate = false);
DO $identity$ BEGIN
  EXECUTE format('COMMENT ON TABLE ${quotedSchema}.${table} IS %L', 'nestjs-async ' || gen_random_uuid());
END $identity$;
`;
}

export const version1 = (schema: string): string => `
CREATE TABLE ${schema}.durable_identity (id uuid PRIMARY KEY);
INSERT INTO ${schema}.durable_identity VALUES (gen_random_uuid());

CREATE TABLE ${schema}.durable_dead_letters (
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
CREATE INDEX ON ${schema}.durable_dead_letters (queue, position);
`;

export const version2 = (schema: string): string => `
CREATE TABLE ${schema}.durable_jobs (
  id uuid PRIMARY KEY,
  position bigint GENERATED ALWAYS AS IDENTITY,
  queue text NOT NULL,
  name text NOT NULL,
  lane text NOT NULL,
  -- The public states, and two kinds of waiting: 'held' by its order key or its limits, and
  -- 'shelved' because it has limits and no process runs its lane.
  state text NOT NULL,
  -- The id of its row in pg-boss, from when it may start until its worker lets go of it.
  ticket uuid,
  -- The ticket whose outcome was stored last. A worker whose answer was lost asks again.
  settled_ticket uuid,
  priority integer NOT NULL,
  tags text[],
  call json,
  progress json,
  result json,
  attempt integer NOT NULL DEFAULT 1,
  attempts jsonb NOT NULL DEFAULT '[]',
  error jsonb,
  recovered boolean NOT NULL DEFAULT false,
  crashes integer NOT NULL DEFAULT 0,
  lone_crashes integer NOT NULL DEFAULT 0,
  is_alone boolean NOT NULL DEFAULT false,
  has_started boolean NOT NULL DEFAULT false,
  has_lapsed boolean NOT NULL DEFAULT false,
  created_at timestamptz NOT NULL DEFAULT now(),
  run_at timestamptz NOT NULL,
  scheduled_for timestamptz,
  started_at timestamptz,
  finished_at timestamptz,
  expires_at timestamptz,
  dedupe_key text,
  -- A debounced job has its key here, and the latest time to which it may be put off.
  order_key text,
  debounce_until timestamptz,
  -- It has an order key, and has not been given the turn yet.
  is_behind boolean NOT NULL DEFAULT false,
  concurrency_key text NOT NULL DEFAULT '',
  rate_key text NOT NULL DEFAULT '',
  is_limited boolean NOT NULL DEFAULT false
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX durable_jobs_by_state ON ${schema}.durable_jobs (state, queue, position) INCLUDE (run_at);
CREATE INDEX durable_jobs_by_tag ON ${schema}.durable_jobs USING gin (tags) WITH (fastupdate = off)
  WHERE tags IS NOT NULL;
CREATE INDEX durable_jobs_delayed ON ${schema}.durable_jobs (run_at, position) WHERE state = 'delayed';
CREATE INDEX durable_jobs_dead ON ${schema}.durable_jobs (finished_at, position) WHERE state = 'dead';
CREATE INDEX durable_jobs_expiring ON ${schema}.durable_jobs (expires_at) WHERE expires_at IS NOT NULL;
CREATE UNIQUE INDEX durable_jobs_dedupe ON ${schema}.durable_jobs (dedupe_key)
  WHERE dedupe_key IS NOT NULL AND finished_at IS NULL;
CREATE INDEX durable_jobs_order ON ${schema}.durable_jobs (order_key, is_behind, position)
  WHERE order_key IS NOT NULL AND (finished_at IS NULL OR ticket IS NOT NULL);
CREATE INDEX durable_jobs_line
  ON ${schema}.durable_jobs (queue, concurrency_key, rate_key, priority, run_at, position)
  WHERE state = 'held' AND NOT is_behind;
CREATE INDEX durable_jobs_places ON ${schema}.durable_jobs (concurrency_key)
  WHERE concurrency_key <> '' AND ticket IS NOT NULL;
CREATE INDEX durable_jobs_reserved ON ${schema}.durable_jobs (rate_key)
  WHERE rate_key <> '' AND ticket IS NOT NULL AND started_at IS NULL;

-- The ids of dropped duplicates, and the jobs that do their work.
CREATE TABLE ${schema}.durable_aliases (id uuid PRIMARY KEY, job_id uuid NOT NULL);
CREATE INDEX durable_aliases_by_job ON ${schema}.durable_aliases (job_id);

CREATE TABLE ${schema}.durable_queues (
  name text PRIMARY KEY,
  is_paused boolean NOT NULL DEFAULT false,
  concurrency integer
);
CREATE TABLE ${schema}.durable_lanes (
  id text PRIMARY KEY,
  queue text NOT NULL,
  name text NOT NULL,
  classes text[] NOT NULL,
  -- When a process that runs it last saw jobs in it. Only kept up while there are limits.
  seen_at timestamptz NOT NULL DEFAULT now(),
  is_deserted boolean NOT NULL DEFAULT false
);
CREATE TABLE ${schema}.durable_outcomes (
  minute timestamptz,
  queue text,
  outcome text,
  count bigint NOT NULL,
  PRIMARY KEY (minute, queue, outcome)
);

CREATE TABLE ${schema}.durable_limits (
  kind text,
  name text,
  max integer NOT NULL,
  per float8,
  PRIMARY KEY (kind, name)
);
-- Something has changed for these keys, so one of their held jobs may be able to go on.
CREATE TABLE ${schema}.durable_signals (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  order_key text,
  queue text NOT NULL,
  concurrency_key text NOT NULL,
  rate_key text NOT NULL,
  priority integer NOT NULL
);
-- Held jobs that wait for the same things form a line, and lines take turns.
CREATE TABLE ${schema}.durable_lines (
  queue text,
  concurrency_key text,
  rate_key text,
  priority integer,
  turn timestamptz NOT NULL DEFAULT clock_timestamp(),
  PRIMARY KEY (concurrency_key, rate_key, queue, priority)
);
CREATE INDEX durable_lines_by_concurrency ON ${schema}.durable_lines (concurrency_key, priority DESC, turn);
CREATE INDEX durable_lines_by_rate ON ${schema}.durable_lines (rate_key, priority DESC, turn);
-- A token bucket for each rate key that is in use.
CREATE TABLE ${schema}.durable_rates (
  key text PRIMARY KEY,
  tokens float8 NOT NULL DEFAULT 'Infinity',
  reserved integer NOT NULL DEFAULT 0,
  counted_at timestamptz NOT NULL DEFAULT now(),
  held_until timestamptz NOT NULL DEFAULT 'epoch',
  wake_at timestamptz
);
CREATE INDEX durable_rates_waking ON ${schema}.durable_rates (wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE ${schema}.durable_schedules (
  key text COLLATE "C" PRIMARY KEY,
  revision text NOT NULL,
  cadence json NOT NULL,
  job json NOT NULL,
  is_paused boolean NOT NULL,
  tick float8 NOT NULL,
  due_at timestamptz NOT NULL,
  -- Later than due_at while a process has taken it.
  offer_at timestamptz NOT NULL
);
CREATE INDEX durable_schedules_due ON ${schema}.durable_schedules (offer_at) WHERE NOT is_paused;

-- Only its owner may analyze pg-boss's table, and the application's role may be another.
CREATE FUNCTION ${schema}.durable_analyze() RETURNS void LANGUAGE plpgsql SECURITY DEFINER
  SET search_path = pg_catalog, pg_temp SET default_statistics_target = 10
  AS $analyze$ BEGIN ANALYZE (SKIP_LOCKED) ${schema}.job_common; END $analyze$;

${outboxTableSql(schema, 'durable_inbox')};

-- A role that could use the tables of version 1 can use these too.
DO $grants$
DECLARE statement text;
BEGIN
  FOR statement IN
    SELECT format('GRANT %s ON %s TO %s', acl.privilege_type, added.oid::regclass,
                  CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END)
      FROM pg_class model
      JOIN pg_class added ON added.relnamespace = model.relnamespace AND added.relkind = 'r'
                         AND added.relname LIKE 'durable\\_%',
           aclexplode(coalesce(model.relacl, acldefault('r', model.relowner))) acl
     WHERE model.oid = '${schema}.durable_dead_letters'::regclass AND acl.grantee <> added.relowner
       AND added.relname NOT IN ('durable_identity', 'durable_dead_letters')
  LOOP
    EXECUTE statement;
  END LOOP;
END
$grants$;
`;
