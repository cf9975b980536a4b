-- A pg_dump of version 2 of the batch tables: one completed instance of the job in stored-job.ts, one
-- that crashed after two chunks, and one that waits for a worker. Every later release must open it.
-- Never edit it: add another.

CREATE SCHEMA nestjs_async;
CREATE FUNCTION nestjs_async.batch_checkpoint(owner_id bigint, step_name text, new_position text, previous_position text, new_status text, new_commits bigint, new_written bigint, new_filtered bigint, new_skipped bigint, new_rate double precision) RETURNS SETOF boolean
    LANGUAGE plpgsql
    AS $$ BEGIN RETURN QUERY
  WITH execution AS (
    SELECT id, instance_id, stop_requested FROM nestjs_async.batch_executions
     WHERE id = owner_id AND status = 'running'
  ), saved AS (
    INSERT INTO nestjs_async.batch_steps AS s (execution_id, name, ordinal, position, status,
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
    INSERT INTO nestjs_async.batch_previous_positions
    SELECT instance_id, name, commits, previous_position FROM execution, saved
     WHERE previous_position IS NOT NULL
        ON CONFLICT (instance_id, step) DO UPDATE
       SET commits = excluded.commits, position = excluded.position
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
    item text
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
    items_per_second double precision
);
CREATE TABLE nestjs_async.migrations (
    component text NOT NULL,
    version integer NOT NULL,
    compatible_from integer DEFAULT 1 NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE public.input (
    id integer,
    at timestamp without time zone
);
INSERT INTO nestjs_async.batch_executions OVERRIDING SYSTEM VALUE VALUES
	(1, 1, 'completed', false, '2026-01-02 20:17:06.709393+00', '2026-01-02 20:16:46.706036+00', '2026-01-02 20:16:46.811916+00', NULL, true, 0, NULL, NULL),
	(2, 2, 'running', false, '2026-01-02 20:17:06.824328+00', '2026-01-02 20:16:46.822361+00', NULL, NULL, true, 0, NULL, NULL),
	(3, 3, 'waiting', false, '2026-01-02 20:16:46.895301+00', '2026-01-02 20:16:46.893754+00', NULL, NULL, true, 0, NULL, NULL);
INSERT INTO nestjs_async.batch_instances OVERRIDING SYSTEM VALUE VALUES
	(1, 'job', '{"day":"done"}', '36d0afab33c210644a5ff69881fd86d773b2a94ec679cdcada36f4b8606a5e73'),
	(2, 'job', '{"day":"crashed","since":{"$date":"1970-01-01T00:00:00.000Z"},"tenant":{"$bigint":"7"}}', 'a4f8d9273d8e935fd2680117b337f517dccebba842266ad9981e15b1f2d7bf4b'),
	(3, 'job', '{"day":"waiting"}', '8f21dad1dde63617e0d0db7cabe8cc7c57316768bb8e91652d4c539bc25d68d6');
INSERT INTO nestjs_async.batch_previous_positions VALUES
	(1, 'copy', 4, '["2026-01-01 00:00:00.000009"]'),
	(2, 'copy', 2, '["2026-01-01 00:00:00.000005"]');
INSERT INTO nestjs_async.batch_skips OVERRIDING SYSTEM VALUE VALUES
	(1, 1, 'copy', 'process', '"2026-01-01 00:00:00.000002"', 'BadRow', 'two', '2026-01-02 20:16:46.751409+00', '{"name":"BadRow","message":"two","cause":{"name":"RangeError","message":"even"}}', '{"at":{"$date":"2026-01-01T00:00:00.000Z"},"id":2}'),
	(2, 2, 'copy', 'process', '"2026-01-01 00:00:00.000002"', 'BadRow', 'two', '2026-01-02 20:16:46.854767+00', '{"name":"BadRow","message":"two","cause":{"name":"RangeError","message":"even"}}', '{"at":{"$date":"2026-01-01T00:00:00.000Z"},"id":2}');
INSERT INTO nestjs_async.batch_steps VALUES
	(1, 'prepare', 1, 'completed', NULL, 1, 0, 0, 0, NULL, 0),
	(1, 'copy', 2, 'completed', '"2026-01-01 00:00:00.00001"', 4, 8, 1, 1, 10, 116.63596224960415),
	(2, 'prepare', 1, 'completed', NULL, 1, 0, 0, 0, NULL, 0),
	(2, 'copy', 2, 'running', '"2026-01-01 00:00:00.000006"', 2, 4, 1, 1, 10, 351.7959770957389);
INSERT INTO nestjs_async.migrations VALUES
	('batch', 1, 1, '2026-01-02 20:16:46.617499+00'),
	('batch', 2, 1, '2026-01-02 20:16:46.617499+00');
INSERT INTO public.input VALUES
	(1, '2026-01-01 00:00:00.000001'),
	(2, '2026-01-01 00:00:00.000002'),
	(3, '2026-01-01 00:00:00.000003'),
	(4, '2026-01-01 00:00:00.000004'),
	(5, '2026-01-01 00:00:00.000005'),
	(6, '2026-01-01 00:00:00.000006'),
	(7, '2026-01-01 00:00:00.000007'),
	(8, '2026-01-01 00:00:00.000008'),
	(9, '2026-01-01 00:00:00.000009'),
	(10, '2026-01-01 00:00:00.00001');
SELECT pg_catalog.setval('nestjs_async.batch_executions_id_seq', 3, true);
SELECT pg_catalog.setval('nestjs_async.batch_instances_id_seq', 3, true);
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
INSERT INTO public.output VALUES
	(0),
	(1),
	(4),
	(5),
	(6);
