// Format 3: how the jobs of formats 1 and 2 are carried over.

/**
 * The first part of the migration. Once the old tables have other names, every call of a process
 * that knows only them fails, so none can store a job that nobody would run.
 */
export const SET_OLD_TABLES_ASIDE = `
DROP TABLE durable_identity, durable_lanes, durable_lines;
DROP FUNCTION durable_analyze;
DROP INDEX durable_jobs_by_state, durable_jobs_by_tag, durable_jobs_delayed, durable_jobs_dead,
  durable_jobs_expiring, durable_jobs_dedupe, durable_jobs_order, durable_jobs_line, durable_jobs_places,
  durable_jobs_reserved, durable_aliases_by_job, durable_rates_waking;
DO $rename$
DECLARE
  name text;
BEGIN
  FOREACH name IN ARRAY '{jobs,aliases,inbox,signals,outcomes,rates,dead_letters}'::text[] LOOP
    EXECUTE format('ALTER TABLE %I RENAME TO %I', 'durable_' || name, 'old_' || name);
    EXECUTE format('ALTER INDEX %I RENAME TO %I', 'durable_' || name || '_pkey', 'old_' || name || '_pkey');
  END LOOP;
  ALTER SEQUENCE durable_inbox_seq_seq RENAME TO old_inbox_seq_seq;

  -- The tables of pg-boss.
  IF to_regclass('job_common') IS NULL THEN
    CREATE TABLE old_boss_job (name text, id uuid, data jsonb, state text, singleton_key text,
                               start_after timestamptz, created_on timestamptz);
  ELSE
    ALTER TABLE job RENAME TO old_boss_job;
    ALTER TABLE job_common RENAME TO old_boss_job_common;
    ALTER TABLE queue RENAME TO old_boss_queue;
  END IF;
END
$rename$;
`;

/**
 * `durable_upgrade` moves one step of rows, and gives whether there are more. The last step drops
 * the old tables and the function. It runs as its owner, so any role can finish the upgrade.
 */
export const UPGRADE = `
-- The same as kindId() in kinds.ts.
CREATE FUNCTION old_kind(queue text, name text, setup text, classes json) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
  SELECT ('x' || left(encode(sha256(convert_to(array_to_string(
           ARRAY[queue, name, setup] || ARRAY(SELECT json_array_elements_text(classes)), chr(10)), 'UTF8')), 'hex'), 13))
         ::bit(52)::bigint + 1 $$;

CREATE FUNCTION old_classes(call json) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
  SELECT array_agg(class) FROM json_array_elements_text(call->'classes') class $$;

-- Format 1 kept an error as text, in which JSON's escapes for NUL and for half a surrogate pair can stand.
CREATE FUNCTION old_error(error text) RETURNS json LANGUAGE sql IMMUTABLE AS $$
  SELECT regexp_replace(regexp_replace(error, '\\\\\\\\', '\\\\u005c', 'g'), '\\\\u(0000|d[89a-f][0-9a-f]{2})', '\\\\ufffd', 'g')::json $$;

INSERT INTO durable_outcomes SELECT minute, queue, '', outcome, count FROM old_outcomes;
-- New jobs come after all the old ones.
SELECT setval('durable_jobs_seq_seq', last_value) FROM durable_jobs_position_seq;

CREATE FUNCTION durable_upgrade(step integer) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
  SET search_path FROM CURRENT SET jit = off SET enable_seqscan = off AS $upgrade$
DECLARE
  moved integer;
  keys text[];
  leftover text;
BEGIN
  PERFORM pg_advisory_xact_lock('durable_jobs'::regclass::oid::int, 65);
  -- Another process has finished it while this one waited.
  IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema AND tablename = 'old_jobs') THEN
    RETURN false;
  END IF;

  -- Format 2: jobs and their history. One that was running starts again, with no crash counted.
  WITH gone AS (DELETE FROM old_jobs WHERE id = ANY (ARRAY(SELECT id FROM old_jobs ORDER BY id LIMIT step)) RETURNING *),
  read AS MATERIALIZED (
    SELECT *, CASE WHEN is_limited OR dedupe_key IS NOT NULL OR priority <> 0 THEN 'format 2' ELSE '' END AS setup,
           (SELECT array_agg(a::json) FROM jsonb_array_elements(attempts) a) AS attempt_list FROM gone),
  unfinished AS (
    INSERT INTO durable_jobs
           (seq, kind, created_at, run_at, rank, attempt, crashes, lone_crashes, has_lapsed, id, stage, concurrency_key,
            rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, classes, tags, scheduled_for,
            attempts, error, progress, call)
    OVERRIDING SYSTEM VALUE
    SELECT position, old_kind(queue, name, setup, call->'classes'), created_at, run_at, -priority, attempt, crashes,
           lone_crashes, has_lapsed OR started_at IS NOT NULL, id,
           -- A job with a limit becomes ready at the first poll, which puts it in its group.
           CASE WHEN is_behind THEN 'behind' WHEN run_at > now() OR is_limited THEN 'delayed' ELSE 'ready' END,
           concurrency_key, rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, old_classes(call), tags,
           durable_epoch(scheduled_for), attempt_list, error::json, progress, call
      FROM read WHERE finished_at IS NULL),
  finished AS (
    INSERT INTO durable_history
           (seq, kind, created_at, run_at, finished_at, expires_at, rank, attempt, inbox_version, recovered, is_watched,
            is_workflow, id, state, queue, name, concurrency_key, rate_key, dedupe_key, order_key, debounce_until,
            setup, classes, tags, scheduled_for, attempts, error, progress, result, call)
    SELECT position, old_kind(queue, name, setup, call->'classes'), created_at, run_at, finished_at,
           CASE WHEN state <> 'dead' THEN coalesce(expires_at, finished_at + interval '1 day') END,
           -priority, attempt, 0, recovered, false, false, id, state, queue, name, concurrency_key, rate_key,
           dedupe_key, order_key, debounce_until, setup, old_classes(call), tags, durable_epoch(scheduled_for),
           attempt_list, error::json, progress, result, call
      FROM read WHERE finished_at IS NOT NULL),
  -- The next job of these keys is let go once all have been moved.
  passed_on AS (
    INSERT INTO old_signals (order_key, queue, concurrency_key, rate_key, priority)
    SELECT DISTINCT order_key, '', '', '', 0 FROM read WHERE is_behind AND finished_at IS NULL)
  SELECT count(*) INTO moved FROM gone;
  IF moved > 0 THEN RETURN true; END IF;

  WITH gone AS (DELETE FROM old_signals WHERE id = ANY (ARRAY(SELECT id FROM old_signals ORDER BY id LIMIT step)) RETURNING *)
  SELECT array_agg(order_key) INTO keys FROM gone;
  IF keys IS NOT NULL THEN PERFORM durable_pass_on(keys, NULL); RETURN true; END IF;

  WITH gone AS (DELETE FROM old_aliases WHERE id = ANY (ARRAY(SELECT id FROM old_aliases ORDER BY id LIMIT step)) RETURNING *)
  INSERT INTO durable_aliases SELECT * FROM gone;
  IF FOUND THEN RETURN true; END IF;

  WITH gone AS (DELETE FROM old_rates WHERE key = ANY (ARRAY(SELECT key FROM old_rates ORDER BY key LIMIT step)) RETURNING *)
  INSERT INTO durable_rates
  SELECT key, coalesce((SELECT greatest(1 + max / 20.0 - tokens, 0) FROM durable_limits
                         WHERE kind = 'rate' AND name = durable_limit_name(key)), 0), counted_at, held_until FROM gone;
  IF FOUND THEN RETURN true; END IF;

  -- Format 1: a row of pg-boss held the whole job. Those of format 2 only pointed to one.
  WITH gone AS (
    DELETE FROM old_boss_job WHERE (name, id) IN (SELECT name, id FROM old_boss_job ORDER BY name, id LIMIT step) RETURNING *),
  read AS (
    SELECT name AS queue, data, singleton_key, start_after, created_on,
           CASE WHEN singleton_key IS NULL THEN '' ELSE 'format 2' END AS setup,
           json_strip_nulls(json_build_object('payload', data->'payload', 'classes', data->'classes')) AS call
      FROM gone WHERE data->>'v' = '1' AND state::text IN ('created', 'retry', 'active')),
  queues AS (INSERT INTO durable_queues (name) SELECT DISTINCT queue FROM read ON CONFLICT DO NOTHING),
  stored AS (
    INSERT INTO durable_jobs (kind, created_at, run_at, rank, attempt, id, stage, dedupe_key, queue, name, setup, classes, call)
    SELECT old_kind(queue, data->>'name', setup, call->'classes'), created_on, start_after, 0, (data->>'attempt')::int,
           data->>'id', CASE WHEN start_after > now() THEN 'delayed' ELSE 'ready' END,
           singleton_key, queue, data->>'name', setup, old_classes(call), call
      FROM read WHERE NOT EXISTS (SELECT FROM durable_history WHERE id = data->>'id') ORDER BY created_on
        ON CONFLICT (id) DO NOTHING)
  SELECT count(*) INTO moved FROM gone;
  IF moved > 0 THEN RETURN true; END IF;

  WITH gone AS (
    DELETE FROM old_dead_letters WHERE position = ANY (ARRAY(SELECT position FROM old_dead_letters ORDER BY position LIMIT step))
    RETURNING *, json_strip_nulls(json_build_object('payload', envelope->'payload', 'classes', envelope->'classes')) AS call),
  queues AS (INSERT INTO durable_queues (name) SELECT DISTINCT queue FROM gone ON CONFLICT DO NOTHING),
  stored AS (
    INSERT INTO durable_history
           (seq, kind, created_at, run_at, finished_at, rank, attempt, inbox_version, recovered, is_watched, is_workflow,
            id, state, queue, name, concurrency_key, rate_key, setup, classes, error, call)
    SELECT nextval('durable_jobs_seq_seq'), old_kind(queue, name, '', call->'classes'), failed_at, failed_at, failed_at, 0,
           attempts, 0, false, false, false, id, 'dead', queue, name, '', '', '', old_classes(call), old_error(error), call
      FROM (SELECT * FROM gone ORDER BY position) g WHERE NOT EXISTS (SELECT FROM durable_jobs WHERE id = g.id::text)
        ON CONFLICT (id) DO NOTHING)
  SELECT count(*) INTO moved FROM gone;
  IF moved > 0 THEN RETURN true; END IF;

  -- Format 2: jobs that were committed and not relayed yet. They come last, as they are the newest.
  WITH gone AS (
    DELETE FROM old_inbox WHERE seq = ANY (ARRAY(SELECT seq FROM old_inbox ORDER BY seq LIMIT step))
    RETURNING seq, written_at, job::json)
  INSERT INTO durable_inbox (new_job, keys, labels, written_at)
  SELECT json_strip_nulls(json_build_object(
           'id', j.id, 'kind', old_kind(j.queue, j.name, setup, j.call->'classes'), 'queue', j.queue, 'name', j.name,
           'setup', setup, 'classes', j.call->'classes', 'call', j.call, 'priority', j.priority, 'tags', j.tags,
           'delay', j.delay, 'run_at', j."runAt", 'scheduled_for', j."scheduledFor", 'dedupe_key', k.dedupe,
           'order_key', coalesce(k."order", k.debounce->>'key'), 'is_debounced', k.debounce IS NOT NULL,
           'max_wait', k.debounce->'maxWait', 'concurrency_key', k.concurrency, 'rate_key', k.rate,
           'caller', j.parent, 'is_announced', j."isAnnounced")),
         array_remove(ARRAY[j.id, k.dedupe, k."order", k.debounce->>'key'], NULL), j.tags || j.name || j.queue, written_at
    FROM gone,
         json_to_record(job) j (id text, queue text, name text, call json, priority int, tags text[], delay float8,
                                "runAt" float8, "scheduledFor" float8, keys json, parent text, "isAnnounced" boolean),
         json_to_record(coalesce(j.keys, '{}')) k (dedupe text, debounce json, "order" text, concurrency text, rate text),
         LATERAL (SELECT CASE WHEN j.keys IS NOT NULL OR j.priority <> 0 THEN 'format 2' ELSE '' END AS setup) s
   ORDER BY seq;
  IF FOUND THEN RETURN true; END IF;

  -- What is left is ours and empty, or pg-boss's and of no use without it.
  FOR leftover IN
    SELECT format('DROP TABLE IF EXISTS %I.%I CASCADE', schemaname, tablename) FROM pg_tables
     WHERE schemaname = current_schema AND (
             tablename ~ '^old_(jobs|aliases|inbox|signals|outcomes|rates|dead_letters|boss_job|boss_queue)$'
             OR tablename ~ '^(bam|instance|job_dependency|queue_stats|schedule|subscription|version|warning)$')
    UNION ALL
    SELECT format('DROP FUNCTION IF EXISTS %s CASCADE', p.oid::regprocedure)
      FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
     WHERE n.nspname = current_schema AND p.proname ~
           '^(create_queue|delete_queue|job_now|job_table_(format|run|run_async)|old_(kind|classes|error)|durable_upgrade)$'
    UNION ALL
    SELECT format('DROP TYPE IF EXISTS %I.job_state CASCADE', current_schema)
  LOOP
    EXECUTE leftover;
  END LOOP;
  RETURN false;
END $upgrade$;

-- A role that could use the old tables can use the new ones, and their functions.
DO $grants$
DECLARE statement text;
BEGIN
  FOR statement IN
    WITH granted AS (
      SELECT acl.privilege_type, CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS grantee,
             model.relnamespace
        FROM pg_class model, aclexplode(coalesce(model.relacl, acldefault('r', model.relowner))) acl
       WHERE model.oid = 'old_dead_letters'::regclass AND pg_get_userbyid(acl.grantee) <> current_user)
    SELECT format('GRANT %s ON %s TO %s', privilege_type, added.oid::regclass, grantee)
      FROM granted JOIN pg_class added USING (relnamespace) WHERE added.relkind = 'r' AND added.relname LIKE 'durable\\_%'
    UNION
    SELECT format('GRANT EXECUTE ON FUNCTION %s TO %s', added.oid::regprocedure, grantee)
      FROM granted JOIN pg_proc added ON added.pronamespace = relnamespace WHERE added.proname LIKE 'durable\\_%'
  LOOP
    EXECUTE statement;
  END LOOP;
END
$grants$;
`;
