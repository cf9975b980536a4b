// Format 3: the tables. Ids and keys use the collation "C", which is the quickest to compare.

export const TABLES = `
-- The jobs that have not finished. It stays small, so claims do not slow down as history grows.
CREATE TABLE durable_jobs (
  seq bigint GENERATED ALWAYS AS IDENTITY,
  -- A hash of queue, name, setup and classes. A process can run all jobs of a kind, or none.
  kind bigint NOT NULL,
  created_at timestamptz NOT NULL,
  run_at timestamptz NOT NULL,
  -- The priority with its sign turned, so that the order of claiming ascends in every column.
  rank integer NOT NULL,
  attempt integer NOT NULL DEFAULT 1,
  crashes integer NOT NULL DEFAULT 0,
  lone_crashes integer NOT NULL DEFAULT 0,
  inbox_version integer NOT NULL DEFAULT 0,
  has_lapsed boolean NOT NULL DEFAULT false,
  is_alone boolean NOT NULL DEFAULT false,
  is_watched boolean NOT NULL DEFAULT false,
  is_workflow boolean NOT NULL DEFAULT false,
  id text COLLATE "C" PRIMARY KEY,
  -- 'behind' another job of its key, 'delayed', 'ready', 'claimed', or 'stopping'. The last has
  -- gone to the history while a worker had it, and this row only holds its keys until the body ends.
  stage text COLLATE "C" NOT NULL,
  worker text COLLATE "C",
  -- Of the claim. It stays after a settlement, so that a repeat of that is recognised.
  token bigint,
  started_at timestamptz,
  -- '' for a job with no such limit.
  concurrency_key text COLLATE "C" NOT NULL DEFAULT '',
  rate_key text COLLATE "C" NOT NULL DEFAULT '',
  dedupe_key text COLLATE "C",
  -- A debounced job has its key here, and the latest time to which it may be put off.
  order_key text COLLATE "C",
  debounce_until timestamptz,
  queue text COLLATE "C" NOT NULL,
  name text COLLATE "C" NOT NULL,
  setup text NOT NULL,
  classes text[],
  tags text[],
  scheduled_for float8,
  parent text COLLATE "C",
  suspended_for text,
  -- Milliseconds that a test has let pass, which count towards a workflow's age.
  skipped float8,
  attempts json[],
  error json,
  progress json,
  call json
  -- To shorten the file, a vacuum would lock the application's transactions out.
) WITH (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX durable_jobs_ready ON durable_jobs (kind, rank, run_at, seq)
  WHERE stage = 'ready' AND concurrency_key = '' AND rate_key = '';
CREATE INDEX durable_jobs_limited ON durable_jobs (kind, concurrency_key, rate_key, rank, run_at, seq)
  WHERE stage = 'ready' AND concurrency_key || rate_key <> '';
CREATE INDEX durable_jobs_delayed ON durable_jobs (run_at) WHERE stage = 'delayed';
CREATE INDEX durable_jobs_unclaimed ON durable_jobs (kind, stage, created_at, seq) WHERE worker IS NULL;
CREATE INDEX durable_jobs_claimed ON durable_jobs (worker) WHERE worker IS NOT NULL;
CREATE INDEX durable_jobs_places ON durable_jobs (concurrency_key)
  WHERE concurrency_key <> '' AND stage IN ('claimed', 'stopping');
CREATE INDEX durable_jobs_dedupe ON durable_jobs (dedupe_key) WHERE dedupe_key IS NOT NULL;
-- The first entry of a key is the job that may run, or else the one that is next.
CREATE INDEX durable_jobs_order ON durable_jobs (order_key, (stage = 'behind'), seq)
  WHERE order_key IS NOT NULL;
CREATE INDEX durable_jobs_tags ON durable_jobs USING gin (tags) WITH (fastupdate = off)
  WHERE tags IS NOT NULL AND worker IS NULL;

-- The jobs that are completed, dead or cancelled. A dead letter has no expires_at, and a job whose
-- body has yet to stop has 'infinity'.
CREATE TABLE durable_history (
  seq bigint NOT NULL,
  kind bigint NOT NULL,
  created_at timestamptz NOT NULL,
  run_at timestamptz NOT NULL,
  finished_at timestamptz NOT NULL,
  expires_at timestamptz,
  token bigint,
  rank integer NOT NULL,
  attempt integer NOT NULL,
  inbox_version integer NOT NULL,
  recovered boolean NOT NULL,
  is_watched boolean NOT NULL,
  is_workflow boolean NOT NULL,
  id text COLLATE "C" PRIMARY KEY,
  state text COLLATE "C" NOT NULL,
  queue text COLLATE "C" NOT NULL,
  name text COLLATE "C" NOT NULL,
  concurrency_key text COLLATE "C" NOT NULL,
  rate_key text COLLATE "C" NOT NULL,
  dedupe_key text COLLATE "C",
  order_key text COLLATE "C",
  debounce_until timestamptz,
  setup text NOT NULL,
  classes text[],
  tags text[],
  scheduled_for float8,
  parent text COLLATE "C",
  skipped float8,
  attempts json[],
  error json,
  progress json,
  result json,
  call json
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX durable_history_listed ON durable_history (name, queue, state, created_at, seq)
  INCLUDE (expires_at);
CREATE INDEX durable_history_expiring ON durable_history (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX durable_history_dead ON durable_history (finished_at, seq) WHERE expires_at IS NULL;
CREATE INDEX durable_history_dead_by_queue ON durable_history (queue, finished_at, seq)
  WHERE expires_at IS NULL;
CREATE INDEX durable_history_tags ON durable_history USING gin (tags) WITH (fastupdate = off)
  WHERE tags IS NOT NULL;

-- The ids of dropped duplicates, and the jobs that do their work.
CREATE TABLE durable_aliases (id text COLLATE "C" PRIMARY KEY, job_id text COLLATE "C" NOT NULL);
CREATE INDEX durable_aliases_by_job ON durable_aliases (job_id);

-- What the application's transactions have written that needs a lock to take effect: a control,
-- or a job with a key. Each row has one of the two.
CREATE TABLE durable_inbox (
  seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  new_job json,
  control json,
  -- The job's id and keys, and what filters find it by: a later call waits only for the rows that concern it.
  keys text[],
  labels text[],
  written_at timestamptz NOT NULL DEFAULT statement_timestamp(),
  not_before timestamptz NOT NULL DEFAULT '-infinity'
) WITH (vacuum_truncate = false);
CREATE INDEX durable_inbox_controls ON durable_inbox (seq) WHERE control IS NOT NULL;
DO $identity$ BEGIN
  EXECUTE format('COMMENT ON TABLE durable_inbox IS %L', 'nestjs-async ' || gen_random_uuid());
END $identity$;

CREATE TABLE durable_workers (
  id text COLLATE "C" PRIMARY KEY,
  revision integer NOT NULL,
  lease float8 NOT NULL,
  is_leaving boolean NOT NULL,
  started_at timestamptz NOT NULL DEFAULT now(),
  seen_at timestamptz NOT NULL DEFAULT now(),
  -- Of its own connection. NULL behind a pooler, where a backend says nothing about a client.
  backend_pid integer,
  backend_start timestamptz,
  info json NOT NULL
) WITH (fillfactor = 50);

ALTER TABLE durable_queues
  ADD keep_finished float8,
  ADD keep_dead float8;

CREATE TABLE durable_outcomes (
  minute timestamptz,
  queue text,
  name text,
  outcome text,
  count bigint NOT NULL,
  PRIMARY KEY (minute, queue, name, outcome)
) WITH (fillfactor = 50);

CREATE INDEX durable_schedules_tags ON durable_schedules USING gin (((job->'tags')::jsonb));

-- Limits. Only a claim that has the lock of limits changes groups, gates and rates. All others
-- leave it an event, so that they need no lock.
CREATE TABLE durable_limit_events (
  seq bigint GENERATED ALWAYS AS IDENTITY,
  -- The kind of a job that has become ready. With 0, a place has come free (concurrency_key), a
  -- token was not used (rate_key), or a rate key is held (rate_key and held_until).
  kind bigint NOT NULL DEFAULT 0,
  concurrency_key text COLLATE "C" NOT NULL DEFAULT '',
  rate_key text COLLATE "C" NOT NULL DEFAULT '',
  rank integer,
  held_until timestamptz,
  PRIMARY KEY (kind, seq)
) WITH (vacuum_truncate = false);

-- The ready jobs that have the same limit keys and priority. Groups take turns.
CREATE TABLE durable_groups (
  kind bigint NOT NULL,
  concurrency_key text COLLATE "C" NOT NULL,
  rate_key text COLLATE "C" NOT NULL,
  rank integer NOT NULL,
  turn bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  -- The key of the gate at which it waits. Claims do not read such a group.
  blocked_by text COLLATE "C"
);
CREATE UNIQUE INDEX durable_groups_unique ON durable_groups (concurrency_key, rate_key, (kind + 0), (rank + 0));
CREATE INDEX durable_groups_open ON durable_groups (kind, rank, turn) WHERE blocked_by IS NULL;
CREATE INDEX durable_groups_blocked ON durable_groups (blocked_by, kind, rank, turn)
  WHERE blocked_by IS NOT NULL;

-- A limit key that is used up and has groups waiting: 'c' or 'r', and the concurrency or rate key.
CREATE TABLE durable_gates (
  key text COLLATE "C",
  kind bigint,
  opens_at timestamptz NOT NULL,
  PRIMARY KEY (key, kind)
);
CREATE INDEX durable_gates_opening ON durable_gates ((kind + 0), opens_at);

-- A token bucket for each rate key that is in use: how many tokens were missing at counted_at.
CREATE TABLE durable_rates (
  key text COLLATE "C" PRIMARY KEY,
  spent float8 NOT NULL,
  counted_at timestamptz NOT NULL,
  held_until timestamptz NOT NULL DEFAULT '-infinity'
) WITH (fillfactor = 70);

-- Workflows.
CREATE TABLE durable_entries (
  job_id text COLLATE "C",
  key text COLLATE "C",
  seq bigint GENERATED ALWAYS AS IDENTITY,
  data text NOT NULL,
  PRIMARY KEY (job_id, key)
);
CREATE TABLE durable_signals (
  job_id text COLLATE "C",
  dedupe text COLLATE "C",
  position integer NOT NULL,
  at float8 NOT NULL,
  key text NOT NULL,
  value json,
  PRIMARY KEY (job_id, dedupe)
);
-- One row for each call that made a child, so no row is written by more than one child.
CREATE TABLE durable_children (
  parent_id text COLLATE "C",
  call_id text COLLATE "C",
  job_id text COLLATE "C" NOT NULL,
  group_name text COLLATE "C" NOT NULL,
  -- 'unfinished', 'completed', 'recovered', 'dead' or 'cancelled'.
  state text COLLATE "C" NOT NULL DEFAULT 'unfinished',
  wants_outcome boolean NOT NULL,
  result json,
  error json,
  PRIMARY KEY (parent_id, call_id)
);
CREATE INDEX durable_children_by_job ON durable_children (job_id);
CREATE INDEX durable_children_by_group ON durable_children ((parent_id || ''), group_name, state);
`;
