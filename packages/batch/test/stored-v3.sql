-- A pg_dump of version 3 of the batch tables, without stack traces: the import in stored-job.ts, which
-- failed once and then crashed after two chunks. Every later release must open it.
-- Never edit it: add another.

CREATE SCHEMA nestjs_async;
CREATE FUNCTION nestjs_async.batch_checkpoint(owner_id bigint, step_name text, new_position text, previous_position text, new_status text, new_commits bigint, new_written bigint, new_filtered bigint, new_skipped bigint, new_rate double precision) RETURNS SETOF boolean
    LANGUAGE plpgsql
    AS $$ BEGIN RETURN QUERY
  WITH execution AS (
    SELECT id, instance_id, stop_requested FROM "nestjs_async".batch_executions
     WHERE id = owner_id AND status = 'running'
  ), saved AS (
    INSERT INTO "nestjs_async".batch_steps AS s (execution_id, name, ordinal, position, status,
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
    INSERT INTO "nestjs_async".batch_previous_positions
    SELECT instance_id, name, commits, previous_position FROM execution, saved
     WHERE previous_position IS NOT NULL
        ON CONFLICT (instance_id, step) DO UPDATE
       SET commits = excluded.commits, position = excluded.position
  )
  SELECT stop_requested FROM execution, saved;
END $$;
CREATE FUNCTION nestjs_async.batch_checkpoint(owner_id bigint, step_name text, new_position text, new_previous_position text, new_status text, new_checksum bigint, new_commits bigint, new_written bigint, new_filtered bigint, new_ignored bigint, new_skipped bigint, new_rate double precision) RETURNS SETOF boolean
    LANGUAGE plpgsql
    AS $$ BEGIN RETURN QUERY
  WITH execution AS (
    SELECT id, stop_requested FROM "nestjs_async".batch_executions
     WHERE id = owner_id AND status = 'running'
  ), saved AS (
    INSERT INTO "nestjs_async".batch_steps AS s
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
END $$;
CREATE TABLE nestjs_async.batch_executions (
    id bigint NOT NULL,
    instance_id bigint NOT NULL,
    status text DEFAULT 'running'::text NOT NULL,
    stop_requested boolean DEFAULT false NOT NULL,
    lease_until timestamp with time zone NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    ended_at timestamp with time zone,
    error text,
    may_resume boolean DEFAULT true NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    context text,
    error_details text
);
ALTER TABLE nestjs_async.batch_executions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.batch_executions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.batch_instances (
    id bigint NOT NULL,
    job text NOT NULL,
    params text NOT NULL,
    params_hash text NOT NULL
);
ALTER TABLE nestjs_async.batch_instances ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.batch_instances_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.batch_previous_positions (
    instance_id bigint NOT NULL,
    step text NOT NULL,
    commits bigint NOT NULL,
    "position" text NOT NULL
);
CREATE TABLE nestjs_async.batch_skips (
    id bigint NOT NULL,
    execution_id bigint NOT NULL,
    step text NOT NULL,
    phase text NOT NULL,
    "position" text,
    error_name text NOT NULL,
    error_message text NOT NULL,
    skipped_at timestamp with time zone DEFAULT now() NOT NULL,
    error_details text,
    item text,
    is_committed boolean DEFAULT true NOT NULL
);
ALTER TABLE nestjs_async.batch_skips ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.batch_skips_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.batch_steps (
    execution_id bigint NOT NULL,
    name text NOT NULL,
    ordinal integer NOT NULL,
    status text NOT NULL,
    "position" text,
    commits bigint NOT NULL,
    written bigint NOT NULL,
    filtered bigint NOT NULL,
    skipped bigint NOT NULL,
    total bigint,
    items_per_second double precision,
    previous_position text,
    checksum bigint,
    ignored bigint DEFAULT 0 NOT NULL
);
CREATE TABLE nestjs_async.migrations (
    component text NOT NULL,
    version integer NOT NULL,
    compatible_from integer DEFAULT 1 NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
INSERT INTO nestjs_async.batch_executions OVERRIDING SYSTEM VALUE VALUES
	(1, 1, 'failed', false, '2027-01-01 08:14:32.973518+00', '2027-01-01 08:14:12.965737+00', '2027-01-01 08:14:13.060876+00', 'The skip limit of 0 is exceeded: Row 3 has 2 fields, but the header has 1. A value that holds "," needs a quote at each end. (at position 3)', false, 0, NULL, '{"name":"SkipLimitExceededError","message":"The skip limit of 0 is exceeded: Row 3 has 2 fields, but the header has 1. A value that holds \",\" needs a quote at each end. (at position 3)","cause":{"name":"CsvRowError","message":"Row 3 has 2 fields, but the header has 1. A value that holds \",\" needs a quote at each end."}}'),
	(2, 1, 'running', false, '2027-01-01 08:14:33.078951+00', '2027-01-01 08:14:13.068848+00', NULL, NULL, true, 0, NULL, NULL);
INSERT INTO nestjs_async.batch_instances OVERRIDING SYSTEM VALUE VALUES
	(1, 'job', '{}', '44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a');
INSERT INTO nestjs_async.batch_skips OVERRIDING SYSTEM VALUE VALUES
	(1, 1, 'import', 'read', '3', 'CsvRowError', 'Row 3 has 2 fields, but the header has 1. A value that holds "," needs a quote at each end.', '2027-01-01 08:14:13.051487+00', NULL, NULL, false),
	(2, 2, 'import', 'read', '3', 'CsvRowError', 'Row 3 has 2 fields, but the header has 1. A value that holds "," needs a quote at each end.', '2027-01-01 08:14:13.120774+00', NULL, NULL, true);
INSERT INTO nestjs_async.batch_steps VALUES
	(1, 'import', 1, 'failed', NULL, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 0),
	(2, 'import', 1, 'running', '7', 2, 4, 0, 1, NULL, 85.86900940222675, '[6]', 3483553571, 1);
INSERT INTO nestjs_async.migrations VALUES
	('batch', 1, 1, '2027-01-01 08:14:12.870315+00'),
	('batch', 2, 1, '2027-01-01 08:14:12.870315+00'),
	('batch', 3, 1, '2027-01-01 08:14:12.870315+00');
INSERT INTO public.output VALUES
	(1),
	(2),
	(3),
	(4);
SELECT pg_catalog.setval('nestjs_async.batch_executions_id_seq', 2, true);
SELECT pg_catalog.setval('nestjs_async.batch_instances_id_seq', 2, true);
SELECT pg_catalog.setval('nestjs_async.batch_skips_id_seq', 2, true);
ALTER TABLE ONLY nestjs_async.batch_executions
    ADD CONSTRAINT batch_executions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.batch_instances
    ADD CONSTRAINT batch_instances_job_params_hash_key UNIQUE (job, params_hash);
ALTER TABLE ONLY nestjs_async.batch_instances
    ADD CONSTRAINT batch_instances_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.batch_previous_positions
    ADD CONSTRAINT batch_previous_positions_pkey PRIMARY KEY (instance_id, step);
ALTER TABLE ONLY nestjs_async.batch_skips
    ADD CONSTRAINT batch_skips_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.batch_steps
    ADD CONSTRAINT batch_steps_pkey PRIMARY KEY (execution_id, name);
ALTER TABLE ONLY nestjs_async.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (component, version);
ALTER TABLE ONLY public.output
    ADD CONSTRAINT output_id_key UNIQUE (id);
CREATE INDEX batch_executions_instance_id_id_idx ON nestjs_async.batch_executions USING btree (instance_id, id);
CREATE INDEX batch_executions_unfinished ON nestjs_async.batch_executions USING btree (id) WHERE (may_resume AND (NOT stop_requested) AND (status = ANY (ARRAY['waiting'::text, 'running'::text, 'stopped'::text])));
CREATE INDEX batch_skips_execution_id_id_idx ON nestjs_async.batch_skips USING btree (execution_id, id);
ALTER TABLE ONLY nestjs_async.batch_executions
    ADD CONSTRAINT batch_executions_instance_id_fkey FOREIGN KEY (instance_id) REFERENCES nestjs_async.batch_instances(id) ON DELETE CASCADE;
ALTER TABLE ONLY nestjs_async.batch_previous_positions
    ADD CONSTRAINT batch_previous_positions_instance_id_fkey FOREIGN KEY (instance_id) REFERENCES nestjs_async.batch_instances(id) ON DELETE CASCADE;
ALTER TABLE ONLY nestjs_async.batch_skips
    ADD CONSTRAINT batch_skips_execution_id_step_fkey FOREIGN KEY (execution_id, step) REFERENCES nestjs_async.batch_steps(execution_id, name) ON DELETE CASCADE;
ALTER TABLE ONLY nestjs_async.batch_steps
    ADD CONSTRAINT batch_steps_execution_id_fkey FOREIGN KEY (execution_id) REFERENCES nestjs_async.batch_executions(id) ON DELETE CASCADE;
