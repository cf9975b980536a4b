-- A dump of format 2 on pg-boss 12.40, dated back so that its jobs are due. Never regenerate it.
SET check_function_bodies = false;
CREATE SCHEMA nestjs_async;
CREATE TYPE nestjs_async.job_state AS ENUM (
    'created',
    'retry',
    'active',
    'completed',
    'cancelled',
    'failed'
);
CREATE FUNCTION nestjs_async.create_queue(queue_name text, options jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $_$
    DECLARE
      tablename varchar := CASE WHEN options->>'partition' = 'true'
                            THEN 'j' || encode(sha224(queue_name::bytea), 'hex')
                            ELSE 'job_common'
                            END;
      queue_created_on timestamptz;
    BEGIN
      WITH q as (
        INSERT INTO nestjs_async.queue (
          name,
          policy,
          retry_limit,
          retry_delay,
          retry_backoff,
          retry_delay_max,
          expire_seconds,
          retention_seconds,
          deletion_seconds,
          warning_queued,
          dead_letter,
          partition,
          table_name,
          heartbeat_seconds,
          notify,
          created_on,
          updated_on
        )
        VALUES (
          queue_name,
          options->>'policy',
          COALESCE((options->>'retryLimit')::int, 2),
          COALESCE((options->>'retryDelay')::int, 0),
          COALESCE((options->>'retryBackoff')::bool, false),
          (options->>'retryDelayMax')::int,
          COALESCE((options->>'expireInSeconds')::int, 900),
          COALESCE((options->>'retentionSeconds')::int, 1209600),
          COALESCE((options->>'deleteAfterSeconds')::int, 604800),
          COALESCE((options->>'warningQueueSize')::int, 0),
          options->>'deadLetter',
          COALESCE((options->>'partition')::bool, false),
          tablename,
          (options->>'heartbeatSeconds')::int,
          COALESCE((options->>'notify')::bool, false),
          nestjs_async.job_now(),
          nestjs_async.job_now()
        )
        ON CONFLICT DO NOTHING
        RETURNING created_on
      )
      SELECT created_on into queue_created_on from q;
      IF queue_created_on IS NULL OR options->>'partition' IS DISTINCT FROM 'true' THEN
        RETURN;
      END IF;
      EXECUTE format('CREATE TABLE nestjs_async.%I (LIKE nestjs_async.job INCLUDING DEFAULTS)', tablename);
      EXECUTE nestjs_async.job_table_format($cmd$ALTER TABLE nestjs_async.job ADD PRIMARY KEY (name, id)$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$ALTER TABLE nestjs_async.job ADD CONSTRAINT q_fkey FOREIGN KEY (name) REFERENCES nestjs_async.queue (name) ON DELETE RESTRICT DEFERRABLE INITIALLY DEFERRED$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$ALTER TABLE nestjs_async.job ADD CONSTRAINT dlq_fkey FOREIGN KEY (dead_letter) REFERENCES nestjs_async.queue (name) ON DELETE RESTRICT DEFERRABLE INITIALLY DEFERRED$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$CREATE INDEX job_i11 ON nestjs_async.job (name, priority DESC, created_on, start_after) WHERE state < 'active' AND NOT blocked$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$CREATE UNIQUE INDEX job_i4 ON nestjs_async.job (name, singleton_on, COALESCE(singleton_key, '')) WHERE state <> 'cancelled' AND singleton_on IS NOT NULL$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$CREATE INDEX job_i7 ON nestjs_async.job (name, group_id) WHERE state = 'active' AND group_id IS NOT NULL$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$CREATE INDEX job_i9 ON nestjs_async.job (name, id) WHERE blocking AND state = 'completed'$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$CREATE INDEX job_i12 ON nestjs_async.job (source_root_id) WHERE source_root_id IS NOT NULL$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$CREATE UNIQUE INDEX job_i13 ON nestjs_async.job (name, singleton_key) WHERE state = 'created' AND upsert_by_key$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$CREATE INDEX job_i14 ON nestjs_async.job (name, state, blocked, start_after) WHERE state IN ('created', 'retry', 'active', 'failed')$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$CREATE INDEX job_i15 ON nestjs_async.job (name, created_on)$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$CREATE INDEX job_i16 ON nestjs_async.job (name, completed_on) WHERE completed_on IS NOT NULL$cmd$, tablename);
      EXECUTE nestjs_async.job_table_format($cmd$CREATE INDEX job_i17 ON nestjs_async.job (name, singleton_key, created_on) WHERE state < 'active' AND singleton_key IS NOT NULL$cmd$, tablename);
      IF options->>'policy' = 'short' THEN
        EXECUTE nestjs_async.job_table_format($cmd$CREATE UNIQUE INDEX job_i1 ON nestjs_async.job (name, COALESCE(singleton_key, '')) WHERE state = 'created' AND policy = 'short'$cmd$, tablename);
      ELSIF options->>'policy' = 'singleton' THEN
        EXECUTE nestjs_async.job_table_format($cmd$CREATE UNIQUE INDEX job_i2 ON nestjs_async.job (name, COALESCE(singleton_key, '')) WHERE state = 'active' AND policy = 'singleton'$cmd$, tablename);
      ELSIF options->>'policy' = 'stately' THEN
        EXECUTE nestjs_async.job_table_format($cmd$CREATE UNIQUE INDEX job_i3 ON nestjs_async.job (name, state, COALESCE(singleton_key, '')) WHERE state <= 'active' AND policy = 'stately'$cmd$, tablename);
      ELSIF options->>'policy' = 'exclusive' THEN
        EXECUTE nestjs_async.job_table_format($cmd$CREATE UNIQUE INDEX job_i6 ON nestjs_async.job (name, COALESCE(singleton_key, '')) WHERE state <= 'active' AND policy = 'exclusive'$cmd$, tablename);
      ELSIF options->>'policy' = 'key_strict_fifo' THEN
        EXECUTE nestjs_async.job_table_format($cmd$CREATE UNIQUE INDEX job_i8 ON nestjs_async.job (name, singleton_key) WHERE state IN ('active', 'retry', 'failed') AND policy = 'key_strict_fifo'$cmd$, tablename);
        EXECUTE nestjs_async.job_table_format($cmd$CREATE INDEX job_i10 ON nestjs_async.job (name, singleton_key, state DESC, created_on, id) INCLUDE (start_after) WHERE state < 'active' AND NOT blocked AND policy = 'key_strict_fifo'$cmd$, tablename);
        EXECUTE nestjs_async.job_table_format($cmd$ALTER TABLE nestjs_async.job ADD CONSTRAINT job_key_strict_fifo_singleton_key_check CHECK (NOT (policy = 'key_strict_fifo' AND singleton_key IS NULL))$cmd$, tablename);
      END IF;
      EXECUTE format('ALTER TABLE nestjs_async.%I ADD CONSTRAINT cjc CHECK (name=%L)', tablename, queue_name);
      EXECUTE format('ALTER TABLE nestjs_async.job ATTACH PARTITION nestjs_async.%I FOR VALUES IN (%L)', tablename, queue_name);
    END;
    $_$;
CREATE FUNCTION nestjs_async.delete_queue(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $$
    DECLARE
      v_table varchar;
      v_partition bool;
    BEGIN
      
      SELECT table_name, partition
      FROM nestjs_async.queue
      WHERE name = queue_name
      INTO v_table, v_partition;
      IF v_partition THEN
        EXECUTE format('DROP TABLE IF EXISTS nestjs_async.%I', v_table);
      ELSE
        EXECUTE format('DELETE FROM nestjs_async.%I WHERE name = %L', v_table, queue_name);
      END IF;
    
      DELETE FROM nestjs_async.queue WHERE name = queue_name;
    END;
    $$;
CREATE FUNCTION nestjs_async.durable_analyze() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET default_statistics_target TO '10'
    AS $$ BEGIN ANALYZE (SKIP_LOCKED) "nestjs_async".job_common; END $$;
CREATE FUNCTION nestjs_async.job_now() RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$
      SELECT pg_catalog.now();
    $$;
CREATE FUNCTION nestjs_async.job_table_format(command text, table_name text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $_$
      SELECT format(
        regexp_replace(
          regexp_replace(command, '\.job\y', '.%1$I', 'g'),
          '\yjob_i(\d+)', '%1$s_i\1', 'g'
        ),
        table_name
      );
    $_$;
CREATE FUNCTION nestjs_async.job_table_run(command text, tbl_name text DEFAULT NULL::text, queue_name text DEFAULT NULL::text) RETURNS void
    LANGUAGE plpgsql
    AS $$
    DECLARE
      tbl RECORD;
    BEGIN
      IF queue_name IS NOT NULL THEN
        SELECT table_name INTO tbl_name FROM nestjs_async.queue WHERE name = queue_name;
      END IF;
      IF tbl_name IS NOT NULL THEN
        EXECUTE nestjs_async.job_table_format(command, tbl_name);
        RETURN;
      END IF;
      EXECUTE nestjs_async.job_table_format(command, 'job_common');
      FOR tbl IN SELECT table_name FROM nestjs_async.queue WHERE partition = true
      LOOP
        EXECUTE nestjs_async.job_table_format(command, tbl.table_name);
      END LOOP;
    END;
    $$;
CREATE FUNCTION nestjs_async.job_table_run_async(command_name text, version integer, command text, tbl_name text DEFAULT NULL::text, queue_name text DEFAULT NULL::text) RETURNS void
    LANGUAGE plpgsql
    AS $$
    BEGIN
      IF queue_name IS NOT NULL THEN
        SELECT table_name INTO tbl_name FROM nestjs_async.queue WHERE name = queue_name;
      END IF;
      IF tbl_name IS NOT NULL THEN
        INSERT INTO nestjs_async.bam (name, version, status, queue, table_name, command)
        VALUES (
          command_name,
          version,
          'pending',
          queue_name,
          tbl_name,
          nestjs_async.job_table_format(command, tbl_name)
        );
        RETURN;
      END IF;
      INSERT INTO nestjs_async.bam (name, version, status, queue, table_name, command)
      SELECT
        command_name,
        version,
        'pending',
        NULL,
        'job_common',
        nestjs_async.job_table_format(command, 'job_common')
      UNION ALL
      SELECT
        command_name,
        version,
        'pending',
        queue.name,
        queue.table_name,
        nestjs_async.job_table_format(command, queue.table_name)
      FROM nestjs_async.queue
      WHERE partition = true;
    END;
    $$;
CREATE TABLE nestjs_async.bam (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    version integer NOT NULL,
    status text DEFAULT 'pending'::text NOT NULL,
    queue text,
    table_name text NOT NULL,
    command text NOT NULL,
    error text,
    created_on timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    started_on timestamp with time zone,
    completed_on timestamp with time zone
);
CREATE TABLE nestjs_async.durable_aliases (
    id uuid NOT NULL,
    job_id uuid NOT NULL
);
CREATE TABLE nestjs_async.durable_dead_letters (
    id uuid NOT NULL,
    "position" bigint NOT NULL,
    queue text NOT NULL,
    name text NOT NULL,
    attempts integer NOT NULL,
    failed_at timestamp with time zone DEFAULT now() NOT NULL,
    error text NOT NULL,
    envelope jsonb NOT NULL
);
ALTER TABLE nestjs_async.durable_dead_letters ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.durable_dead_letters_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.durable_identity (
    id uuid NOT NULL
);
CREATE TABLE nestjs_async.durable_inbox (
    seq bigint NOT NULL,
    job text NOT NULL,
    written_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    not_before timestamp with time zone
)
WITH (vacuum_truncate='false');
COMMENT ON TABLE nestjs_async.durable_inbox IS 'nestjs-async 4aa9a9f5-e31d-4276-8e32-94b90fd2ae73';
ALTER TABLE nestjs_async.durable_inbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.durable_inbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.durable_jobs (
    id uuid NOT NULL,
    "position" bigint NOT NULL,
    queue text NOT NULL,
    name text NOT NULL,
    lane text NOT NULL,
    state text NOT NULL,
    ticket uuid,
    settled_ticket uuid,
    priority integer NOT NULL,
    tags text[],
    call json,
    progress json,
    result json,
    attempt integer DEFAULT 1 NOT NULL,
    attempts jsonb DEFAULT '[]'::jsonb NOT NULL,
    error jsonb,
    recovered boolean DEFAULT false NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    lone_crashes integer DEFAULT 0 NOT NULL,
    is_alone boolean DEFAULT false NOT NULL,
    has_started boolean DEFAULT false NOT NULL,
    has_lapsed boolean DEFAULT false NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    run_at timestamp with time zone NOT NULL,
    scheduled_for timestamp with time zone,
    started_at timestamp with time zone,
    finished_at timestamp with time zone,
    expires_at timestamp with time zone,
    dedupe_key text,
    order_key text,
    debounce_until timestamp with time zone,
    is_behind boolean DEFAULT false NOT NULL,
    concurrency_key text DEFAULT ''::text NOT NULL,
    rate_key text DEFAULT ''::text NOT NULL,
    is_limited boolean DEFAULT false NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.05');
ALTER TABLE nestjs_async.durable_jobs ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.durable_jobs_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.durable_lanes (
    id text NOT NULL,
    queue text NOT NULL,
    name text NOT NULL,
    classes text[] NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL,
    is_deserted boolean DEFAULT false NOT NULL
);
CREATE TABLE nestjs_async.durable_limits (
    kind text NOT NULL,
    name text NOT NULL,
    max integer NOT NULL,
    per double precision
);
CREATE TABLE nestjs_async.durable_lines (
    queue text NOT NULL,
    concurrency_key text NOT NULL,
    rate_key text NOT NULL,
    priority integer NOT NULL,
    turn timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);
CREATE TABLE nestjs_async.durable_outcomes (
    minute timestamp with time zone NOT NULL,
    queue text NOT NULL,
    outcome text NOT NULL,
    count bigint NOT NULL
);
CREATE TABLE nestjs_async.durable_queues (
    name text NOT NULL,
    is_paused boolean DEFAULT false NOT NULL,
    concurrency integer
);
CREATE TABLE nestjs_async.durable_rates (
    key text NOT NULL,
    tokens double precision DEFAULT 'Infinity'::double precision NOT NULL,
    reserved integer DEFAULT 0 NOT NULL,
    counted_at timestamp with time zone DEFAULT now() NOT NULL,
    held_until timestamp with time zone DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone NOT NULL,
    wake_at timestamp with time zone
);
CREATE TABLE nestjs_async.durable_schedules (
    key text NOT NULL COLLATE pg_catalog."C",
    revision text NOT NULL,
    cadence json NOT NULL,
    job json NOT NULL,
    is_paused boolean NOT NULL,
    tick double precision NOT NULL,
    due_at timestamp with time zone NOT NULL,
    offer_at timestamp with time zone NOT NULL
);
CREATE TABLE nestjs_async.durable_signals (
    id bigint NOT NULL,
    order_key text,
    queue text NOT NULL,
    concurrency_key text NOT NULL,
    rate_key text NOT NULL,
    priority integer NOT NULL
);
ALTER TABLE nestjs_async.durable_signals ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.durable_signals_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.instance (
    id uuid NOT NULL,
    name text,
    host text NOT NULL,
    pid integer NOT NULL,
    version text NOT NULL,
    node_version text NOT NULL,
    application_name text,
    heartbeat_seconds integer NOT NULL,
    supervise boolean NOT NULL,
    schedule boolean NOT NULL,
    migrate boolean NOT NULL,
    persist_queue_stats boolean NOT NULL,
    persist_warnings boolean NOT NULL,
    pool_max integer,
    pool_total integer,
    pool_idle integer,
    pool_waiting integer,
    workers jsonb DEFAULT '[]'::jsonb NOT NULL,
    metrics jsonb,
    config jsonb DEFAULT '{}'::jsonb NOT NULL,
    crash_restarts integer DEFAULT 0 NOT NULL,
    crash_restarts_since timestamp with time zone,
    started_on timestamp with time zone DEFAULT now() NOT NULL,
    heartbeat_on timestamp with time zone DEFAULT now() NOT NULL,
    stopped_on timestamp with time zone
);
CREATE TABLE nestjs_async.job (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    priority integer DEFAULT 0 NOT NULL,
    data jsonb,
    state nestjs_async.job_state DEFAULT 'created'::nestjs_async.job_state NOT NULL,
    retry_limit integer DEFAULT 2 NOT NULL,
    retry_count integer DEFAULT 0 NOT NULL,
    retry_delay integer DEFAULT 0 NOT NULL,
    retry_backoff boolean DEFAULT false NOT NULL,
    retry_delay_max integer,
    expire_seconds integer DEFAULT 900 NOT NULL,
    deletion_seconds integer DEFAULT 604800 NOT NULL,
    singleton_key text,
    singleton_on timestamp without time zone,
    group_id text,
    group_tier text,
    start_after timestamp with time zone DEFAULT now() NOT NULL,
    created_on timestamp with time zone DEFAULT now() NOT NULL,
    started_on timestamp with time zone,
    completed_on timestamp with time zone,
    keep_until timestamp with time zone DEFAULT (now() + '336:00:00'::interval) NOT NULL,
    output jsonb,
    dead_letter text,
    policy text,
    heartbeat_on timestamp with time zone,
    heartbeat_seconds integer,
    blocked boolean DEFAULT false NOT NULL,
    blocking boolean DEFAULT false NOT NULL,
    pending_dependencies integer DEFAULT 0 NOT NULL,
    source_name text,
    source_id uuid,
    source_created_on timestamp with time zone,
    source_retry_count integer,
    source_output jsonb,
    source_root_id uuid,
    trace_context jsonb,
    upsert_by_key boolean
)
PARTITION BY LIST (name);
CREATE TABLE nestjs_async.job_common (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    priority integer DEFAULT 0 NOT NULL,
    data jsonb,
    state nestjs_async.job_state DEFAULT 'created'::nestjs_async.job_state NOT NULL,
    retry_limit integer DEFAULT 2 NOT NULL,
    retry_count integer DEFAULT 0 NOT NULL,
    retry_delay integer DEFAULT 0 NOT NULL,
    retry_backoff boolean DEFAULT false NOT NULL,
    retry_delay_max integer,
    expire_seconds integer DEFAULT 900 NOT NULL,
    deletion_seconds integer DEFAULT 604800 NOT NULL,
    singleton_key text,
    singleton_on timestamp without time zone,
    group_id text,
    group_tier text,
    start_after timestamp with time zone DEFAULT now() NOT NULL,
    created_on timestamp with time zone DEFAULT now() NOT NULL,
    started_on timestamp with time zone,
    completed_on timestamp with time zone,
    keep_until timestamp with time zone DEFAULT (now() + '336:00:00'::interval) NOT NULL,
    output jsonb,
    dead_letter text,
    policy text,
    heartbeat_on timestamp with time zone,
    heartbeat_seconds integer,
    blocked boolean DEFAULT false NOT NULL,
    blocking boolean DEFAULT false NOT NULL,
    pending_dependencies integer DEFAULT 0 NOT NULL,
    source_name text,
    source_id uuid,
    source_created_on timestamp with time zone,
    source_retry_count integer,
    source_output jsonb,
    source_root_id uuid,
    trace_context jsonb,
    upsert_by_key boolean,
    CONSTRAINT job_key_strict_fifo_singleton_key_check CHECK ((NOT ((policy = 'key_strict_fifo'::text) AND (singleton_key IS NULL))))
);
CREATE TABLE nestjs_async.job_dependency (
    child_name text NOT NULL,
    child_id uuid NOT NULL,
    parent_name text NOT NULL,
    parent_id uuid NOT NULL
);
CREATE TABLE nestjs_async.migrations (
    component text NOT NULL,
    version integer NOT NULL,
    compatible_from integer DEFAULT 1 NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE nestjs_async.queue (
    name text NOT NULL,
    policy text NOT NULL,
    retry_limit integer NOT NULL,
    retry_delay integer NOT NULL,
    retry_backoff boolean NOT NULL,
    retry_delay_max integer,
    expire_seconds integer NOT NULL,
    retention_seconds integer NOT NULL,
    deletion_seconds integer NOT NULL,
    dead_letter text,
    partition boolean NOT NULL,
    table_name text NOT NULL,
    deferred_count integer DEFAULT 0 NOT NULL,
    blocked_count integer DEFAULT 0 NOT NULL,
    queued_count integer DEFAULT 0 NOT NULL,
    ready_count integer DEFAULT 0 NOT NULL,
    warning_queued integer DEFAULT 0 NOT NULL,
    active_count integer DEFAULT 0 NOT NULL,
    failed_count integer DEFAULT 0 NOT NULL,
    total_count integer DEFAULT 0 NOT NULL,
    retained_count integer,
    retained_on timestamp with time zone,
    created_delta integer DEFAULT 0 NOT NULL,
    completed_delta integer DEFAULT 0 NOT NULL,
    failed_delta integer DEFAULT 0 NOT NULL,
    delta_on timestamp with time zone,
    delta_seconds integer,
    wait_bins integer[],
    run_bins integer[],
    ready_oldest_seconds integer,
    ready_history integer[] DEFAULT '{}'::integer[] NOT NULL,
    heartbeat_seconds integer,
    notify boolean DEFAULT false NOT NULL,
    paused_on timestamp with time zone,
    singletons_active text[],
    monitor_claim_on timestamp with time zone,
    monitor_on timestamp with time zone,
    maintain_on timestamp with time zone,
    created_on timestamp with time zone DEFAULT now() NOT NULL,
    updated_on timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT queue_check CHECK ((dead_letter IS DISTINCT FROM name))
);
CREATE TABLE nestjs_async.queue_stats (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    deferred_count integer DEFAULT 0 NOT NULL,
    queued_count integer DEFAULT 0 NOT NULL,
    ready_count integer DEFAULT 0 NOT NULL,
    active_count integer DEFAULT 0 NOT NULL,
    failed_count integer DEFAULT 0 NOT NULL,
    total_count integer DEFAULT 0 NOT NULL,
    created_delta integer,
    completed_delta integer,
    failed_delta integer,
    delta_seconds integer,
    delta_on timestamp with time zone,
    wait_bins integer[],
    run_bins integer[],
    ready_oldest_seconds integer,
    captured_on timestamp with time zone DEFAULT now() NOT NULL
)
PARTITION BY RANGE (captured_on);
CREATE TABLE nestjs_async.queue_stats_20261231 (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    deferred_count integer DEFAULT 0 NOT NULL,
    queued_count integer DEFAULT 0 NOT NULL,
    ready_count integer DEFAULT 0 NOT NULL,
    active_count integer DEFAULT 0 NOT NULL,
    failed_count integer DEFAULT 0 NOT NULL,
    total_count integer DEFAULT 0 NOT NULL,
    created_delta integer,
    completed_delta integer,
    failed_delta integer,
    delta_seconds integer,
    delta_on timestamp with time zone,
    wait_bins integer[],
    run_bins integer[],
    ready_oldest_seconds integer,
    captured_on timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE nestjs_async.queue_stats_20270101 (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    name text NOT NULL,
    deferred_count integer DEFAULT 0 NOT NULL,
    queued_count integer DEFAULT 0 NOT NULL,
    ready_count integer DEFAULT 0 NOT NULL,
    active_count integer DEFAULT 0 NOT NULL,
    failed_count integer DEFAULT 0 NOT NULL,
    total_count integer DEFAULT 0 NOT NULL,
    created_delta integer,
    completed_delta integer,
    failed_delta integer,
    delta_seconds integer,
    delta_on timestamp with time zone,
    wait_bins integer[],
    run_bins integer[],
    ready_oldest_seconds integer,
    captured_on timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE nestjs_async.schedule (
    name text NOT NULL,
    key text DEFAULT ''::text NOT NULL,
    kind text DEFAULT 'cron'::text NOT NULL,
    cron text NOT NULL,
    timezone text DEFAULT 'UTC'::text,
    data jsonb,
    options jsonb,
    created_on timestamp with time zone DEFAULT now() NOT NULL,
    updated_on timestamp with time zone DEFAULT now() NOT NULL,
    last_job_id uuid,
    sent_on timestamp with time zone,
    CONSTRAINT schedule_kind_check CHECK ((kind = ANY (ARRAY['cron'::text, 'rrule'::text])))
);
CREATE TABLE nestjs_async.subscription (
    event text NOT NULL,
    name text NOT NULL,
    created_on timestamp with time zone DEFAULT now() NOT NULL,
    updated_on timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE nestjs_async.version (
    version integer NOT NULL,
    cron_on timestamp with time zone,
    bam_on timestamp with time zone,
    flow_on timestamp with time zone,
    reindex_on timestamp with time zone,
    monitor_backoff_on timestamp with time zone
);
CREATE TABLE nestjs_async.warning (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    type text NOT NULL,
    message text NOT NULL,
    data jsonb,
    created_on timestamp with time zone DEFAULT now() NOT NULL
);
ALTER TABLE ONLY nestjs_async.job ATTACH PARTITION nestjs_async.job_common DEFAULT;
ALTER TABLE ONLY nestjs_async.queue_stats ATTACH PARTITION nestjs_async.queue_stats_20261231 FOR VALUES FROM ('2026-12-31 00:00:00+00') TO ('2027-01-01 00:00:00+00');
ALTER TABLE ONLY nestjs_async.queue_stats ATTACH PARTITION nestjs_async.queue_stats_20270101 FOR VALUES FROM ('2027-01-01 00:00:00+00') TO ('2027-01-02 00:00:00+00');
INSERT INTO nestjs_async.durable_aliases (id, job_id) VALUES ('01a2cde3-77a5-72db-9306-259cef600e9a', '01a2cde3-7780-7484-a9fa-ead3a9868f71');
INSERT INTO nestjs_async.durable_identity (id) VALUES ('b3d6db55-ed5a-4b51-8e29-5bf74b1267eb');
INSERT INTO nestjs_async.durable_inbox (seq, job, written_at, not_before) OVERRIDING SYSTEM VALUE VALUES (2, '{"queue":"payments","name":"Payments.charge","call":{"payload":"[{\"args\":1,\"context\":3},[2],\"committed\",{}]"},"tags":["order:committed"],"keys":{"dedupe":"6d3a42cf623afa4dfcb8ab2ac541f5bc"},"id":"01a2cde3-77e4-7a87-9909-49535419dfaf","isAnnounced":true}', '2024-12-31 20:56:06.378717+00', '2025-01-01 20:56:06.369009+00');
INSERT INTO nestjs_async.durable_jobs (id, "position", queue, name, lane, state, ticket, settled_ticket, priority, tags, call, progress, result, attempt, attempts, error, recovered, crashes, lone_crashes, is_alone, has_started, has_lapsed, created_at, run_at, scheduled_for, started_at, finished_at, expires_at, dedupe_key, order_key, debounce_until, is_behind, concurrency_key, rate_key, is_limited) OVERRIDING SYSTEM VALUE VALUES ('01a2cde3-65ba-7f1c-995c-e1d071594ee3', 1, 'payments', 'Payments.charge', 'lane/f933d8c474af807842f7944701834921', 'completed', NULL, '56560481-2ef6-4670-9dbc-2e6223aec00c', 0, '{order:completed}', '{"payload":"[{\"args\":1,\"context\":3},[2],\"completed\",{}]"}', NULL, '{"payload":"[{\"result\":1},[\"class Money\",2],{\"cents\":3},150]","classes":["class Money"]}', 1, '[{"attempt": 1, "outcome": "completed", "startedAt": 1798750561823, "finishedAt": 1798750561838}]', NULL, false, 0, 0, false, true, false, '2024-12-31 20:56:01.747186+00', '2024-12-31 20:56:01.747187+00', NULL, NULL, '2024-12-31 20:56:01.839498+00', '2126-12-07 20:56:01.839498+00', '0e9d4b98860da0809fb60fb5615e7b6a', NULL, NULL, false, '', '', false);
INSERT INTO nestjs_async.durable_jobs (id, "position", queue, name, lane, state, ticket, settled_ticket, priority, tags, call, progress, result, attempt, attempts, error, recovered, crashes, lone_crashes, is_alone, has_started, has_lapsed, created_at, run_at, scheduled_for, started_at, finished_at, expires_at, dedupe_key, order_key, debounce_until, is_behind, concurrency_key, rate_key, is_limited) OVERRIDING SYSTEM VALUE VALUES ('01a2cde3-65e8-712d-849b-9ed8746108ae', 2, 'payments', 'Payments.charge', 'lane/f933d8c474af807842f7944701834921', 'delayed', NULL, '1240da94-0db7-4d1e-88f3-a3dcb88d8de6', 0, '{order:retrying}', '{"payload":"[{\"args\":1,\"context\":3},[2],\"retrying\",{}]"}', NULL, NULL, 2, '[{"error": {"name": "Error", "stack": "Error: later", "message": "later"}, "attempt": 1, "outcome": "failed", "startedAt": 1798750561880, "finishedAt": 1798750561884}]', '{"name": "Error", "stack": "Error: later", "message": "later"}', false, 0, 0, false, true, false, '2024-12-31 20:56:01.783338+00', '2024-12-31 21:56:01.894972+00', NULL, NULL, NULL, NULL, '629d5f2c3a0cdbfd33e47896eec9a7e5', NULL, NULL, false, '', '', false);
INSERT INTO nestjs_async.durable_jobs (id, "position", queue, name, lane, state, ticket, settled_ticket, priority, tags, call, progress, result, attempt, attempts, error, recovered, crashes, lone_crashes, is_alone, has_started, has_lapsed, created_at, run_at, scheduled_for, started_at, finished_at, expires_at, dedupe_key, order_key, debounce_until, is_behind, concurrency_key, rate_key, is_limited) OVERRIDING SYSTEM VALUE VALUES ('01a2cde3-6612-7271-b8c2-81ebc2782c6b', 3, 'payments', 'Payments.charge', 'lane/f933d8c474af807842f7944701834921', 'dead', NULL, '1a7a6347-aa4b-48ea-abbf-1c3c7962cca8', 0, '{order:dead}', '{"payload":"[{\"args\":1,\"context\":3},[2],\"dead\",{}]"}', NULL, NULL, 1, '[{"error": {"name": "TypeError", "cause": {"name": "RangeError", "stack": "RangeError: limit", "message": "limit"}, "stack": "TypeError: The card is stolen.", "message": "The card is stolen."}, "attempt": 1, "outcome": "failed", "startedAt": 1798750561902, "finishedAt": 1798750561918}]', '{"name": "TypeError", "cause": {"name": "RangeError", "stack": "RangeError: limit", "message": "limit"}, "stack": "TypeError: The card is stolen.", "message": "The card is stolen."}', false, 0, 0, false, true, false, '2024-12-31 20:56:01.841118+00', '2024-12-31 20:56:01.841119+00', NULL, NULL, '2024-12-31 20:56:01.919772+00', NULL, '5d752c37fc82a4ccffa7f941327cc365', NULL, NULL, false, '', '', false);
INSERT INTO nestjs_async.durable_jobs (id, "position", queue, name, lane, state, ticket, settled_ticket, priority, tags, call, progress, result, attempt, attempts, error, recovered, crashes, lone_crashes, is_alone, has_started, has_lapsed, created_at, run_at, scheduled_for, started_at, finished_at, expires_at, dedupe_key, order_key, debounce_until, is_behind, concurrency_key, rate_key, is_limited) OVERRIDING SYSTEM VALUE VALUES ('01a2cde3-6649-7de9-9b75-0a43e86d31f1', 4, 'payments', 'Payments.charge', 'lane/f933d8c474af807842f7944701834921', 'running', 'bec74e59-18fd-43d3-94db-115b19709c0f', NULL, 0, '{order:orphaned}', '{"payload":"[{\"args\":1,\"context\":3},[2],\"orphaned\",{}]"}', NULL, NULL, 1, '[]', NULL, false, 0, 0, false, true, false, '2024-12-31 20:56:01.876392+00', '2024-12-31 20:56:01.876393+00', NULL, '2024-12-31 20:56:01.948166+00', NULL, NULL, 'f115f8d90f3980d56a24703c83ba4bdc', NULL, NULL, false, '', '', false);
INSERT INTO nestjs_async.durable_jobs (id, "position", queue, name, lane, state, ticket, settled_ticket, priority, tags, call, progress, result, attempt, attempts, error, recovered, crashes, lone_crashes, is_alone, has_started, has_lapsed, created_at, run_at, scheduled_for, started_at, finished_at, expires_at, dedupe_key, order_key, debounce_until, is_behind, concurrency_key, rate_key, is_limited) OVERRIDING SYSTEM VALUE VALUES ('01a2cde3-666f-7dce-aa93-6c9893610478', 5, 'hooks', 'Payments.hook', 'lane/a2d5108a78b4acb452e5354d3d7e2e33', 'held', NULL, NULL, 0, NULL, '{"payload":"[{\"args\":1,\"context\":3},[2],1,{}]"}', NULL, NULL, 1, '[]', NULL, false, 0, 0, false, false, false, '2024-12-31 20:56:01.937542+00', '2024-12-31 20:56:01.937543+00', NULL, NULL, NULL, NULL, NULL, 'a5438618d167da6b35adbd6ffd834401', NULL, false, 'Payments.hook:07fad54f7446269afc481e306a48f046', 'Payments.hook:', true);
INSERT INTO nestjs_async.durable_jobs (id, "position", queue, name, lane, state, ticket, settled_ticket, priority, tags, call, progress, result, attempt, attempts, error, recovered, crashes, lone_crashes, is_alone, has_started, has_lapsed, created_at, run_at, scheduled_for, started_at, finished_at, expires_at, dedupe_key, order_key, debounce_until, is_behind, concurrency_key, rate_key, is_limited) OVERRIDING SYSTEM VALUE VALUES ('01a2cde3-669f-73bc-98f1-f32d8ab505da', 6, 'hooks', 'Payments.hook', 'lane/a2d5108a78b4acb452e5354d3d7e2e33', 'held', NULL, NULL, 0, NULL, '{"payload":"[{\"args\":1,\"context\":3},[2],2,{}]"}', NULL, NULL, 1, '[]', NULL, false, 0, 0, false, false, false, '2024-12-31 20:56:01.968849+00', '2024-12-31 20:56:01.96885+00', NULL, NULL, NULL, NULL, NULL, 'a5438618d167da6b35adbd6ffd834401', NULL, true, 'Payments.hook:07fad54f7446269afc481e306a48f046', 'Payments.hook:', true);
INSERT INTO nestjs_async.durable_jobs (id, "position", queue, name, lane, state, ticket, settled_ticket, priority, tags, call, progress, result, attempt, attempts, error, recovered, crashes, lone_crashes, is_alone, has_started, has_lapsed, created_at, run_at, scheduled_for, started_at, finished_at, expires_at, dedupe_key, order_key, debounce_until, is_behind, concurrency_key, rate_key, is_limited) OVERRIDING SYSTEM VALUE VALUES ('01a2cde3-66b5-7903-8882-897d59bf2013', 7, 'payments', 'Payments.index', 'lane/8df04fbaea0e2ae8ded591445c2cb316', 'delayed', NULL, NULL, 0, NULL, '{"payload":"[{\"args\":1,\"context\":3},[2],\"older\",{}]"}', NULL, NULL, 1, '[]', NULL, false, 0, 0, false, false, false, '2024-12-31 20:56:01.989592+00', '2024-12-31 21:56:01.989592+00', NULL, NULL, NULL, NULL, NULL, 'c58c76edbd80ce0dbb63024c53f3fd82', '2024-12-31 22:56:01.989592+00', false, '', '', true);
INSERT INTO nestjs_async.durable_jobs (id, "position", queue, name, lane, state, ticket, settled_ticket, priority, tags, call, progress, result, attempt, attempts, error, recovered, crashes, lone_crashes, is_alone, has_started, has_lapsed, created_at, run_at, scheduled_for, started_at, finished_at, expires_at, dedupe_key, order_key, debounce_until, is_behind, concurrency_key, rate_key, is_limited) OVERRIDING SYSTEM VALUE VALUES ('01a2cde3-7780-7484-a9fa-ead3a9868f71', 8, 'payments', 'Payments.charge', 'lane/956f463318c6178f9152a0eed1c409d7', 'waiting', '2826bed6-f6f1-473b-854f-2dc822ff089a', NULL, 0, '{order:waiting}', '{"payload":"[{\"args\":1,\"context\":9},[2,3],\"waiting\",{\"at\":4,\"big\":5,\"price\":6},[\"Date\",\"1970-01-01T00:00:00.000Z\"],[\"BigInt\",\"1180591620717411303424\"],[\"class Money\",7],{\"cents\":8},150,{}]","classes":["class Money"]}', NULL, NULL, 1, '[]', NULL, false, 0, 0, false, false, false, '2024-12-31 20:56:06.281378+00', '2024-12-31 20:56:06.281379+00', NULL, NULL, NULL, NULL, 'f00f6bea6899c3362c9bf316a134cad7', NULL, NULL, false, '', '', false);
INSERT INTO nestjs_async.durable_lanes (id, queue, name, classes, seen_at, is_deserted) VALUES ('lane/f933d8c474af807842f7944701834921', 'payments', 'Payments.charge', '{}', '2024-12-31 20:56:01.730348+00', false);
INSERT INTO nestjs_async.durable_lanes (id, queue, name, classes, seen_at, is_deserted) VALUES ('lane/a2d5108a78b4acb452e5354d3d7e2e33', 'hooks', 'Payments.hook', '{}', '2024-12-31 20:56:01.921208+00', false);
INSERT INTO nestjs_async.durable_lanes (id, queue, name, classes, seen_at, is_deserted) VALUES ('lane/8df04fbaea0e2ae8ded591445c2cb316', 'payments', 'Payments.index', '{}', '2024-12-31 20:56:01.977302+00', false);
INSERT INTO nestjs_async.durable_lanes (id, queue, name, classes, seen_at, is_deserted) VALUES ('lane/956f463318c6178f9152a0eed1c409d7', 'payments', 'Payments.charge', '{"class Money"}', '2024-12-31 20:56:06.276482+00', false);
INSERT INTO nestjs_async.durable_limits (kind, name, max, per) VALUES ('concurrency', 'Payments.hook', 2, NULL);
INSERT INTO nestjs_async.durable_limits (kind, name, max, per) VALUES ('rate', 'Payments.hook', 10, 1000);
INSERT INTO nestjs_async.durable_lines (queue, concurrency_key, rate_key, priority, turn) VALUES ('hooks', 'Payments.hook:07fad54f7446269afc481e306a48f046', 'Payments.hook:', 0, '2024-12-31 20:56:01.973489+00');
INSERT INTO nestjs_async.durable_outcomes (minute, queue, outcome, count) VALUES ('2024-12-31 20:56:00+00', 'payments', 'completed', 1);
INSERT INTO nestjs_async.durable_outcomes (minute, queue, outcome, count) VALUES ('2024-12-31 20:56:00+00', 'payments', 'dead', 1);
INSERT INTO nestjs_async.durable_outcomes (minute, queue, outcome, count) VALUES ('2024-12-31 20:56:00+00', 'payments', 'retried', 1);
INSERT INTO nestjs_async.durable_queues (name, is_paused, concurrency) VALUES ('hooks', true, NULL);
INSERT INTO nestjs_async.durable_queues (name, is_paused, concurrency) VALUES ('payments', true, NULL);
INSERT INTO nestjs_async.durable_rates (key, tokens, reserved, counted_at, held_until, wake_at) VALUES ('Payments.hook:', 1.5, 0, '2024-12-31 20:56:02.041277+00', '1970-01-01 00:00:00+00', NULL);
INSERT INTO nestjs_async.durable_schedules (key, revision, cadence, job, is_paused, tick, due_at, offer_at) VALUES ('report:acme', 'ea16d6e1-09f6-44ab-9f04-264e846d1f33', '{"cron":"0 0 9 * * MON","zone":"Asia/Seoul"}', '{"queue":"payments","name":"Payments.report","call":{"payload":"[{\"args\":1,\"context\":3},[2],\"acme\",{}]"}}', false, 1799020800000, '2025-01-04 00:00:00+00', '2025-01-04 00:00:00+00');
INSERT INTO nestjs_async.job_common (id, name, priority, data, state, retry_limit, retry_count, retry_delay, retry_backoff, retry_delay_max, expire_seconds, deletion_seconds, singleton_key, singleton_on, group_id, group_tier, start_after, created_on, started_on, completed_on, keep_until, output, dead_letter, policy, heartbeat_on, heartbeat_seconds, blocked, blocking, pending_dependencies, source_name, source_id, source_created_on, source_retry_count, source_output, source_root_id, trace_context, upsert_by_key) VALUES ('bec74e59-18fd-43d3-94db-115b19709c0f', 'lane/f933d8c474af807842f7944701834921', 0, '{"id": "01a2cde3-6649-7de9-9b75-0a43e86d31f1"}', 'active', 2, 0, 0, false, NULL, 2147483647, 604800, NULL, NULL, NULL, NULL, '1970-01-01 00:00:00+00', '2024-12-31 20:56:01.876393+00', '2024-12-31 20:56:01.924517+00', NULL, '2999-01-01 00:00:00+00', NULL, NULL, 'standard', '2024-12-31 20:56:04.37437+00', NULL, false, false, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO nestjs_async.job_common (id, name, priority, data, state, retry_limit, retry_count, retry_delay, retry_backoff, retry_delay_max, expire_seconds, deletion_seconds, singleton_key, singleton_on, group_id, group_tier, start_after, created_on, started_on, completed_on, keep_until, output, dead_letter, policy, heartbeat_on, heartbeat_seconds, blocked, blocking, pending_dependencies, source_name, source_id, source_created_on, source_retry_count, source_output, source_root_id, trace_context, upsert_by_key) VALUES ('2826bed6-f6f1-473b-854f-2dc822ff089a', 'lane/956f463318c6178f9152a0eed1c409d7', 0, '{"id": "01a2cde3-7780-7484-a9fa-ead3a9868f71"}', 'created', 2, 0, 0, false, NULL, 2147483647, 604800, NULL, NULL, NULL, NULL, '1970-01-01 00:00:00+00', '2024-12-31 20:56:06.281379+00', NULL, NULL, '2999-01-01 00:00:00+00', NULL, NULL, 'standard', NULL, NULL, false, false, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO nestjs_async.migrations (component, version, compatible_from, applied_at) VALUES ('durable', 1, 1, '2024-12-31 20:56:00.725783+00');
INSERT INTO nestjs_async.migrations (component, version, compatible_from, applied_at) VALUES ('durable', 2, 1, '2024-12-31 20:56:00.725783+00');
INSERT INTO nestjs_async.queue (name, policy, retry_limit, retry_delay, retry_backoff, retry_delay_max, expire_seconds, retention_seconds, deletion_seconds, dead_letter, partition, table_name, deferred_count, blocked_count, queued_count, ready_count, warning_queued, active_count, failed_count, total_count, retained_count, retained_on, created_delta, completed_delta, failed_delta, delta_on, delta_seconds, wait_bins, run_bins, ready_oldest_seconds, ready_history, heartbeat_seconds, notify, paused_on, singletons_active, monitor_claim_on, monitor_on, maintain_on, created_on, updated_on) VALUES ('lane/f933d8c474af807842f7944701834921', 'standard', 2, 0, false, NULL, 900, 1209600, 604800, NULL, false, 'job_common', 0, 0, 0, 0, 0, 0, 0, 0, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '{}', NULL, false, NULL, NULL, NULL, NULL, NULL, '2024-12-31 20:56:01.730348+00', '2024-12-31 20:56:01.730348+00');
INSERT INTO nestjs_async.queue (name, policy, retry_limit, retry_delay, retry_backoff, retry_delay_max, expire_seconds, retention_seconds, deletion_seconds, dead_letter, partition, table_name, deferred_count, blocked_count, queued_count, ready_count, warning_queued, active_count, failed_count, total_count, retained_count, retained_on, created_delta, completed_delta, failed_delta, delta_on, delta_seconds, wait_bins, run_bins, ready_oldest_seconds, ready_history, heartbeat_seconds, notify, paused_on, singletons_active, monitor_claim_on, monitor_on, maintain_on, created_on, updated_on) VALUES ('lane/a2d5108a78b4acb452e5354d3d7e2e33', 'standard', 2, 0, false, NULL, 900, 1209600, 604800, NULL, false, 'job_common', 0, 0, 0, 0, 0, 0, 0, 0, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '{}', NULL, false, NULL, NULL, NULL, NULL, NULL, '2024-12-31 20:56:01.921208+00', '2024-12-31 20:56:01.921208+00');
INSERT INTO nestjs_async.queue (name, policy, retry_limit, retry_delay, retry_backoff, retry_delay_max, expire_seconds, retention_seconds, deletion_seconds, dead_letter, partition, table_name, deferred_count, blocked_count, queued_count, ready_count, warning_queued, active_count, failed_count, total_count, retained_count, retained_on, created_delta, completed_delta, failed_delta, delta_on, delta_seconds, wait_bins, run_bins, ready_oldest_seconds, ready_history, heartbeat_seconds, notify, paused_on, singletons_active, monitor_claim_on, monitor_on, maintain_on, created_on, updated_on) VALUES ('lane/8df04fbaea0e2ae8ded591445c2cb316', 'standard', 2, 0, false, NULL, 900, 1209600, 604800, NULL, false, 'job_common', 0, 0, 0, 0, 0, 0, 0, 0, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '{}', NULL, false, NULL, NULL, NULL, NULL, NULL, '2024-12-31 20:56:01.977302+00', '2024-12-31 20:56:01.977302+00');
INSERT INTO nestjs_async.queue (name, policy, retry_limit, retry_delay, retry_backoff, retry_delay_max, expire_seconds, retention_seconds, deletion_seconds, dead_letter, partition, table_name, deferred_count, blocked_count, queued_count, ready_count, warning_queued, active_count, failed_count, total_count, retained_count, retained_on, created_delta, completed_delta, failed_delta, delta_on, delta_seconds, wait_bins, run_bins, ready_oldest_seconds, ready_history, heartbeat_seconds, notify, paused_on, singletons_active, monitor_claim_on, monitor_on, maintain_on, created_on, updated_on) VALUES ('lane/956f463318c6178f9152a0eed1c409d7', 'standard', 2, 0, false, NULL, 900, 1209600, 604800, NULL, false, 'job_common', 0, 0, 0, 0, 0, 0, 0, 0, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '{}', NULL, false, NULL, NULL, NULL, NULL, NULL, '2024-12-31 20:56:06.276482+00', '2024-12-31 20:56:06.276482+00');
INSERT INTO nestjs_async.version (version, cron_on, bam_on, flow_on, reindex_on, monitor_backoff_on) VALUES (48, NULL, '2024-12-31 20:56:01.387327+00', NULL, NULL, NULL);
SELECT pg_catalog.setval('nestjs_async.durable_dead_letters_position_seq', 1, false);
SELECT pg_catalog.setval('nestjs_async.durable_inbox_seq_seq', 2, true);
SELECT pg_catalog.setval('nestjs_async.durable_jobs_position_seq', 8, true);
SELECT pg_catalog.setval('nestjs_async.durable_signals_id_seq', 3, true);
ALTER TABLE ONLY nestjs_async.bam
    ADD CONSTRAINT bam_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.durable_aliases
    ADD CONSTRAINT durable_aliases_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.durable_dead_letters
    ADD CONSTRAINT durable_dead_letters_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.durable_dead_letters
    ADD CONSTRAINT durable_dead_letters_position_key UNIQUE ("position");
ALTER TABLE ONLY nestjs_async.durable_identity
    ADD CONSTRAINT durable_identity_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.durable_inbox
    ADD CONSTRAINT durable_inbox_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY nestjs_async.durable_jobs
    ADD CONSTRAINT durable_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.durable_lanes
    ADD CONSTRAINT durable_lanes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.durable_limits
    ADD CONSTRAINT durable_limits_pkey PRIMARY KEY (kind, name);
ALTER TABLE ONLY nestjs_async.durable_lines
    ADD CONSTRAINT durable_lines_pkey PRIMARY KEY (concurrency_key, rate_key, queue, priority);
ALTER TABLE ONLY nestjs_async.durable_outcomes
    ADD CONSTRAINT durable_outcomes_pkey PRIMARY KEY (minute, queue, outcome);
ALTER TABLE ONLY nestjs_async.durable_queues
    ADD CONSTRAINT durable_queues_pkey PRIMARY KEY (name);
ALTER TABLE ONLY nestjs_async.durable_rates
    ADD CONSTRAINT durable_rates_pkey PRIMARY KEY (key);
ALTER TABLE ONLY nestjs_async.durable_schedules
    ADD CONSTRAINT durable_schedules_pkey PRIMARY KEY (key);
ALTER TABLE ONLY nestjs_async.durable_signals
    ADD CONSTRAINT durable_signals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.instance
    ADD CONSTRAINT instance_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.job
    ADD CONSTRAINT job_pkey PRIMARY KEY (name, id);
ALTER TABLE ONLY nestjs_async.job_common
    ADD CONSTRAINT job_common_pkey PRIMARY KEY (name, id);
ALTER TABLE ONLY nestjs_async.job_dependency
    ADD CONSTRAINT job_dependency_pkey PRIMARY KEY (child_name, child_id, parent_name, parent_id);
ALTER TABLE ONLY nestjs_async.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (component, version);
ALTER TABLE ONLY nestjs_async.queue
    ADD CONSTRAINT queue_pkey PRIMARY KEY (name);
ALTER TABLE ONLY nestjs_async.queue_stats
    ADD CONSTRAINT queue_stats_pkey PRIMARY KEY (id, captured_on);
ALTER TABLE ONLY nestjs_async.queue_stats_20261231
    ADD CONSTRAINT queue_stats_20261231_pkey PRIMARY KEY (id, captured_on);
ALTER TABLE ONLY nestjs_async.queue_stats_20270101
    ADD CONSTRAINT queue_stats_20270101_pkey PRIMARY KEY (id, captured_on);
ALTER TABLE ONLY nestjs_async.schedule
    ADD CONSTRAINT schedule_pkey PRIMARY KEY (name, key);
ALTER TABLE ONLY nestjs_async.subscription
    ADD CONSTRAINT subscription_pkey PRIMARY KEY (event, name);
ALTER TABLE ONLY nestjs_async.version
    ADD CONSTRAINT version_pkey PRIMARY KEY (version);
ALTER TABLE ONLY nestjs_async.warning
    ADD CONSTRAINT warning_pkey PRIMARY KEY (id);
CREATE INDEX durable_aliases_by_job ON nestjs_async.durable_aliases USING btree (job_id);
CREATE INDEX durable_dead_letters_queue_position_idx ON nestjs_async.durable_dead_letters USING btree (queue, "position");
CREATE INDEX durable_jobs_by_state ON nestjs_async.durable_jobs USING btree (state, queue, "position") INCLUDE (run_at);
CREATE INDEX durable_jobs_by_tag ON nestjs_async.durable_jobs USING gin (tags) WITH (fastupdate=off) WHERE (tags IS NOT NULL);
CREATE INDEX durable_jobs_dead ON nestjs_async.durable_jobs USING btree (finished_at, "position") WHERE (state = 'dead'::text);
CREATE UNIQUE INDEX durable_jobs_dedupe ON nestjs_async.durable_jobs USING btree (dedupe_key) WHERE ((dedupe_key IS NOT NULL) AND (finished_at IS NULL));
CREATE INDEX durable_jobs_delayed ON nestjs_async.durable_jobs USING btree (run_at, "position") WHERE (state = 'delayed'::text);
CREATE INDEX durable_jobs_expiring ON nestjs_async.durable_jobs USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX durable_jobs_line ON nestjs_async.durable_jobs USING btree (queue, concurrency_key, rate_key, priority, run_at, "position") WHERE ((state = 'held'::text) AND (NOT is_behind));
CREATE INDEX durable_jobs_order ON nestjs_async.durable_jobs USING btree (order_key, is_behind, "position") WHERE ((order_key IS NOT NULL) AND ((finished_at IS NULL) OR (ticket IS NOT NULL)));
CREATE INDEX durable_jobs_places ON nestjs_async.durable_jobs USING btree (concurrency_key) WHERE ((concurrency_key <> ''::text) AND (ticket IS NOT NULL));
CREATE INDEX durable_jobs_reserved ON nestjs_async.durable_jobs USING btree (rate_key) WHERE ((rate_key <> ''::text) AND (ticket IS NOT NULL) AND (started_at IS NULL));
CREATE INDEX durable_lines_by_concurrency ON nestjs_async.durable_lines USING btree (concurrency_key, priority DESC, turn);
CREATE INDEX durable_lines_by_rate ON nestjs_async.durable_lines USING btree (rate_key, priority DESC, turn);
CREATE INDEX durable_rates_waking ON nestjs_async.durable_rates USING btree (wake_at) WHERE (wake_at IS NOT NULL);
CREATE INDEX durable_schedules_due ON nestjs_async.durable_schedules USING btree (offer_at) WHERE (NOT is_paused);
CREATE UNIQUE INDEX job_common_i1 ON nestjs_async.job_common USING btree (name, COALESCE(singleton_key, ''::text)) WHERE ((state = 'created'::nestjs_async.job_state) AND (policy = 'short'::text));
CREATE INDEX job_common_i10 ON nestjs_async.job_common USING btree (name, singleton_key, state DESC, created_on, id) INCLUDE (start_after) WHERE ((state < 'active'::nestjs_async.job_state) AND (NOT blocked) AND (policy = 'key_strict_fifo'::text));
CREATE INDEX job_common_i11 ON nestjs_async.job_common USING btree (name, priority DESC, created_on, start_after) WHERE ((state < 'active'::nestjs_async.job_state) AND (NOT blocked));
CREATE INDEX job_common_i12 ON nestjs_async.job_common USING btree (source_root_id) WHERE (source_root_id IS NOT NULL);
CREATE UNIQUE INDEX job_common_i13 ON nestjs_async.job_common USING btree (name, singleton_key) WHERE ((state = 'created'::nestjs_async.job_state) AND upsert_by_key);
CREATE INDEX job_common_i14 ON nestjs_async.job_common USING btree (name, state, blocked, start_after) WHERE (state = ANY (ARRAY['created'::nestjs_async.job_state, 'retry'::nestjs_async.job_state, 'active'::nestjs_async.job_state, 'failed'::nestjs_async.job_state]));
CREATE INDEX job_common_i15 ON nestjs_async.job_common USING btree (name, created_on);
CREATE INDEX job_common_i16 ON nestjs_async.job_common USING btree (name, completed_on) WHERE (completed_on IS NOT NULL);
CREATE INDEX job_common_i17 ON nestjs_async.job_common USING btree (name, singleton_key, created_on) WHERE ((state < 'active'::nestjs_async.job_state) AND (singleton_key IS NOT NULL));
CREATE UNIQUE INDEX job_common_i2 ON nestjs_async.job_common USING btree (name, COALESCE(singleton_key, ''::text)) WHERE ((state = 'active'::nestjs_async.job_state) AND (policy = 'singleton'::text));
CREATE UNIQUE INDEX job_common_i3 ON nestjs_async.job_common USING btree (name, state, COALESCE(singleton_key, ''::text)) WHERE ((state <= 'active'::nestjs_async.job_state) AND (policy = 'stately'::text));
CREATE UNIQUE INDEX job_common_i4 ON nestjs_async.job_common USING btree (name, singleton_on, COALESCE(singleton_key, ''::text)) WHERE ((state <> 'cancelled'::nestjs_async.job_state) AND (singleton_on IS NOT NULL));
CREATE UNIQUE INDEX job_common_i6 ON nestjs_async.job_common USING btree (name, COALESCE(singleton_key, ''::text)) WHERE ((state <= 'active'::nestjs_async.job_state) AND (policy = 'exclusive'::text));
CREATE INDEX job_common_i7 ON nestjs_async.job_common USING btree (name, group_id) WHERE ((state = 'active'::nestjs_async.job_state) AND (group_id IS NOT NULL));
CREATE UNIQUE INDEX job_common_i8 ON nestjs_async.job_common USING btree (name, singleton_key) WHERE ((state = ANY (ARRAY['active'::nestjs_async.job_state, 'retry'::nestjs_async.job_state, 'failed'::nestjs_async.job_state])) AND (policy = 'key_strict_fifo'::text));
CREATE INDEX job_common_i9 ON nestjs_async.job_common USING btree (name, id) WHERE (blocking AND (state = 'completed'::nestjs_async.job_state));
CREATE INDEX job_dep_parent_idx ON nestjs_async.job_dependency USING btree (parent_name, parent_id);
CREATE INDEX queue_stats_i1 ON ONLY nestjs_async.queue_stats USING btree (name, captured_on DESC) INCLUDE (deferred_count, queued_count, ready_count, active_count, failed_count, total_count);
CREATE INDEX queue_stats_20261231_name_captured_on_deferred_count_queued_idx ON nestjs_async.queue_stats_20261231 USING btree (name, captured_on DESC) INCLUDE (deferred_count, queued_count, ready_count, active_count, failed_count, total_count);
CREATE INDEX queue_stats_20270101_name_captured_on_deferred_count_queued_idx ON nestjs_async.queue_stats_20270101 USING btree (name, captured_on DESC) INCLUDE (deferred_count, queued_count, ready_count, active_count, failed_count, total_count);
CREATE INDEX warning_i1 ON nestjs_async.warning USING btree (created_on DESC);
ALTER INDEX nestjs_async.job_pkey ATTACH PARTITION nestjs_async.job_common_pkey;
ALTER INDEX nestjs_async.queue_stats_i1 ATTACH PARTITION nestjs_async.queue_stats_20261231_name_captured_on_deferred_count_queued_idx;
ALTER INDEX nestjs_async.queue_stats_pkey ATTACH PARTITION nestjs_async.queue_stats_20261231_pkey;
ALTER INDEX nestjs_async.queue_stats_i1 ATTACH PARTITION nestjs_async.queue_stats_20270101_name_captured_on_deferred_count_queued_idx;
ALTER INDEX nestjs_async.queue_stats_pkey ATTACH PARTITION nestjs_async.queue_stats_20270101_pkey;
ALTER TABLE ONLY nestjs_async.job_common
    ADD CONSTRAINT dlq_fkey FOREIGN KEY (dead_letter) REFERENCES nestjs_async.queue(name) ON DELETE RESTRICT DEFERRABLE INITIALLY DEFERRED;
ALTER TABLE ONLY nestjs_async.job_common
    ADD CONSTRAINT q_fkey FOREIGN KEY (name) REFERENCES nestjs_async.queue(name) ON DELETE RESTRICT DEFERRABLE INITIALLY DEFERRED;
ALTER TABLE ONLY nestjs_async.queue
    ADD CONSTRAINT queue_dead_letter_fkey FOREIGN KEY (dead_letter) REFERENCES nestjs_async.queue(name);
ALTER TABLE ONLY nestjs_async.schedule
    ADD CONSTRAINT schedule_name_fkey FOREIGN KEY (name) REFERENCES nestjs_async.queue(name) ON DELETE CASCADE;
ALTER TABLE ONLY nestjs_async.subscription
    ADD CONSTRAINT subscription_name_fkey FOREIGN KEY (name) REFERENCES nestjs_async.queue(name) ON DELETE CASCADE;
