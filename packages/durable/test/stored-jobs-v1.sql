-- A dump of format 1 on pg-boss 12.40, dated back so that its jobs are due. Never regenerate it.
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
INSERT INTO nestjs_async.durable_dead_letters OVERRIDING SYSTEM VALUE VALUES ('084d7435-16de-4516-9456-71ef9c5642e3', 1, 'payments', 'Payments.charge', 1, '2024-12-31 16:38:14.378391+00', '{"name": "TypeError", "message": "The card is stolen."}', '{"v": 1, "id": "084d7435-16de-4516-9456-71ef9c5642e3", "name": "Payments.charge", "claims": 0, "attempt": 1, "classes": ["parameter 0 Order"], "crashes": 0, "payload": "[{\"args\":1,\"context\":5},[2],[\"parameter 0 Order\",3],{\"id\":4},\"dead\",{}]"}');
INSERT INTO nestjs_async.durable_identity VALUES ('6cf8e595-74ad-4cc1-a99f-9e2d73aad6ff');
INSERT INTO nestjs_async.job_common VALUES ('4d9f2b4c-1967-4f32-a719-7532cfeee192', 'payments', 1, '{"v": 1, "id": "4d9f2b4c-1967-4f32-a719-7532cfeee192", "name": "Payments.charge", "claims": 1, "attempt": 2, "classes": ["parameter 0 Order"], "crashes": 0, "payload": "[{\"args\":1,\"context\":5},[2],[\"parameter 0 Order\",3],{\"id\":4},\"retrying\",{}]"}', 'retry', 2147483646, 0, 0, false, NULL, 1209600, 604800, '629d5f2c3a0cdbfd33e47896eec9a7e5', '1970-01-01 00:00:00', NULL, NULL, '2024-12-31 17:38:14.407737+00', '2024-12-31 16:38:14.34588+00', '2024-12-31 16:38:14.369741+00', NULL, '2086-12-16 17:38:14.407737+00', NULL, NULL, 'standard', NULL, 10, false, false, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO nestjs_async.job_common VALUES ('5d5fd5a1-1f2f-4ef8-879f-731776f8264e', 'payments', 0, '{"v": 1, "id": "5d5fd5a1-1f2f-4ef8-879f-731776f8264e", "name": "Payments.charge", "claims": 0, "attempt": 1, "classes": ["parameter 0 Order"], "crashes": 0, "payload": "[{\"args\":1,\"context\":5},[2],[\"parameter 0 Order\",3],{\"id\":4},\"orphaned\",{}]"}', 'active', 2147483646, 0, 0, false, NULL, 1209600, 604800, 'f115f8d90f3980d56a24703c83ba4bdc', '1970-01-01 00:00:00', NULL, NULL, '2024-12-31 16:38:14.435094+00', '2024-12-31 16:38:14.435094+00', '2024-12-31 16:38:14.438075+00', NULL, '2086-12-16 16:38:14.435094+00', NULL, NULL, 'standard', '2024-12-31 16:38:14.438075+00', 10, false, false, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO nestjs_async.job_common VALUES ('afc39606-7975-440b-827e-4f54aca1241c', 'payments', 0, '{"v": 1, "id": "afc39606-7975-440b-827e-4f54aca1241c", "name": "Payments.charge", "claims": 0, "attempt": 1, "classes": ["parameter 0 Order", "class Money"], "crashes": 0, "payload": "[{\"args\":1,\"context\":22},[2,5],[\"parameter 0 Order\",3],{\"id\":4},\"waiting\",{\"at\":6,\"big\":7,\"tags\":8,\"bytes\":11,\"words\":15,\"price\":19},[\"Date\",\"1970-01-01T00:00:00.000Z\"],[\"BigInt\",\"1180591620717411303424\"],[\"Map\",9,10],\"a\\u0000\",[\"Set\",-1],[\"Bytes\",12],[13,14],\"Buffer\",\"AP8=\",[\"Bytes\",16],[17,18],\"Uint16Array\",\"AQACAA==\",[\"class Money\",20],{\"cents\":21},150,{}]"}', 'created', 2147483646, 0, 0, false, NULL, 1209600, 604800, 'f00f6bea6899c3362c9bf316a134cad7', '1970-01-01 00:00:00', NULL, NULL, '2024-12-31 16:38:14.445386+00', '2024-12-31 16:38:14.445386+00', NULL, NULL, '2086-12-16 16:38:14.445386+00', NULL, NULL, 'standard', NULL, 10, false, false, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO nestjs_async.migrations VALUES ('durable', 1, 1, '2024-12-31 16:38:14.126716+00');
INSERT INTO nestjs_async.queue VALUES ('payments', 'standard', 2147483646, 0, false, NULL, 1209600, 1892160000, 604800, NULL, false, 'job_common', 0, 0, 0, 0, 2147483647, 2, 0, 2, 0, '2024-12-31 16:38:04.429+00', 0, 0, 0, NULL, NULL, NULL, NULL, NULL, '{0}', 10, true, NULL, NULL, '2024-12-31 16:38:14.371282+00', '2024-12-31 16:38:14.388593+00', '2024-12-31 16:38:14.421546+00', '2024-12-31 16:38:14.313356+00', '2024-12-31 16:38:14.313356+00');
INSERT INTO nestjs_async.version VALUES (48, NULL, '2024-12-31 16:38:14.339038+00', NULL, '2024-12-31 16:38:14.467061+00', NULL);
SELECT pg_catalog.setval('nestjs_async.durable_dead_letters_position_seq', 1, true);
ALTER TABLE ONLY nestjs_async.bam
    ADD CONSTRAINT bam_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.durable_dead_letters
    ADD CONSTRAINT durable_dead_letters_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.durable_dead_letters
    ADD CONSTRAINT durable_dead_letters_position_key UNIQUE ("position");
ALTER TABLE ONLY nestjs_async.durable_identity
    ADD CONSTRAINT durable_identity_pkey PRIMARY KEY (id);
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
CREATE INDEX durable_dead_letters_queue_position_idx ON nestjs_async.durable_dead_letters USING btree (queue, "position");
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
RESET check_function_bodies;
