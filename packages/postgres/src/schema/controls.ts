// Format 3: what an operator, or the application, does to jobs and stored schedules.

import { ENTRY_POINT } from './function.js';

export const CONTROLS = `
-- What a job must still be like for an action to change it. See ActionTerms.
CREATE TYPE durable_terms AS (states text[], "finishedBefore" float8, tags text[], suspension json);

CREATE FUNCTION durable_targets(ids text[], terms json) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
  RETURN CASE WHEN (terms->>'isExact')::boolean THEN ids ELSE durable_resolve(ids) END;
END $$;

-- Locks the keys of these jobs, and then those that are unfinished and meet the terms. Gives their ids.
CREATE FUNCTION durable_hold(ids text[], terms json) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
  wanted durable_terms := json_populate_record(NULL::durable_terms, terms);
BEGIN
  PERFORM durable_lock(ARRAY(
    SELECT unnest(ARRAY[order_key, dedupe_key, parent, CASE WHEN is_workflow THEN id END])
      FROM durable_jobs WHERE id = ANY (ids)));
  RETURN ARRAY(
    SELECT id FROM durable_jobs
     WHERE id = ANY (ids) AND stage <> 'stopping' AND wanted."finishedBefore" IS NULL
       AND coalesce(wanted.states && CASE WHEN started_at IS NULL THEN '{waiting,delayed}'::text[] ELSE '{running}' END, true)
       AND coalesce(tags @> wanted.tags, wanted.tags IS NULL)
       AND (wanted.suspension IS NULL OR (
             suspended_for IS NOT NULL AND durable_epoch(run_at) = (wanted.suspension->>'runAt')::float8
             AND inbox_version = (wanted.suspension->>'version')::int))
     ORDER BY id FOR UPDATE);
END $$;

-- Locks those of the jobs that have finished, are still kept and meet the terms. Gives their ids.
CREATE FUNCTION durable_hold_finished(ids text[], terms json) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
  wanted durable_terms := json_populate_record(NULL::durable_terms, terms);
BEGIN
  RETURN ARRAY(
    SELECT id FROM durable_history
     WHERE id = ANY (ids) AND wanted.suspension IS NULL AND coalesce(state || '' = ANY (wanted.states), true)
       AND coalesce(durable_epoch(finished_at) < wanted."finishedBefore", true)
       AND coalesce(tags @> wanted.tags, wanted.tags IS NULL)
       AND coalesce(expires_at > now() AND isfinite(expires_at), true)
     ORDER BY id FOR UPDATE);
END $$;

CREATE FUNCTION durable_cancel(ids text[], terms json) RETURNS json ${ENTRY_POINT} AS $$
DECLARE
  takes_dead boolean := 'dead' = ANY ((json_populate_record(NULL::durable_terms, terms)).states);
  jobs record;
  held text[];
  dead text[];
  total integer := 0;
BEGIN
  ids := durable_targets(ids, terms);
  IF takes_dead THEN
    -- The keys of both tables in one call, so that they are taken in the usual order.
    PERFORM durable_lock(ARRAY(
      SELECT unnest(ARRAY[order_key, dedupe_key, parent, CASE WHEN is_workflow THEN id END])
        FROM (SELECT id, order_key, dedupe_key, parent, is_workflow FROM durable_jobs WHERE id = ANY (ids)
              UNION ALL
              SELECT id, order_key, dedupe_key, parent, is_workflow FROM durable_history WHERE id = ANY (ids) AND is_workflow) found));
  END IF;
  held := durable_hold(ids, terms);
  -- Only now, since a workflow may have died while that waited for its row.
  IF takes_dead THEN
    SELECT array_agg(id) INTO dead FROM durable_history WHERE id = ANY (ids) AND is_workflow AND state || '' = 'dead';
  END IF;
  SELECT array_agg(id) FILTER (WHERE NOT ends_itself) AS plain, array_agg(id) FILTER (WHERE ends_itself) AS workflows,
         bool_or(stage = 'claimed' AND NOT ends_itself) AS was_claimed
    INTO jobs
    FROM (SELECT id, stage, is_workflow AND (
                   stage = 'claimed' OR (SELECT true FROM durable_entries WHERE job_id = j.id LIMIT 1) IS NOT NULL) AS ends_itself
            FROM durable_jobs j WHERE id = ANY (held)) found;
  IF jobs.workflows IS NOT NULL THEN
    total := durable_deliver(jobs.workflows, '#cancel', NULL, '#cancel');
    PERFORM durable_make_due(jobs.workflows);
  END IF;
  IF jobs.plain IS NOT NULL THEN total := total + cardinality(durable_cancel_now(jobs.plain)); END IF;
  -- No worker sees these between the retry and the cancel, so the failed step is not repeated.
  IF dead IS NOT NULL THEN
    dead := durable_hold_finished(dead, terms);
    total := total + durable_retry(dead, '{}');
    PERFORM durable_cancel(dead, '{}');
  END IF;
  RETURN json_build_object('count', total, 'wasClaimed', jobs.was_claimed);
END $$;

CREATE FUNCTION durable_make_due(ids text[]) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
  total integer;
BEGIN
  UPDATE durable_jobs
     SET run_at = now(), stage = CASE WHEN stage = 'behind' THEN 'behind' ELSE 'ready' END, suspended_for = NULL
   WHERE id = ANY (ids) AND stage || '' IN ('delayed', 'behind') AND run_at > now();
  GET DIAGNOSTICS total = ROW_COUNT;
  RETURN total;
END $$;

CREATE FUNCTION durable_promote(ids text[], terms json) RETURNS integer ${ENTRY_POINT} AS $$
BEGIN
  ids := durable_hold(durable_targets(ids, terms), terms);
  RETURN durable_deliver(
           ARRAY(SELECT id FROM durable_jobs WHERE id = ANY (ids) AND suspended_for IS NOT NULL AND run_at > now()),
           '#promote', NULL, gen_random_uuid()::text)
         + durable_make_due(ids);
END $$;

-- Of several dead letters with one dedupe or debounce key, the newest is retried.
CREATE FUNCTION durable_retry(ids text[], terms json) RETURNS integer ${ENTRY_POINT} AS $$
BEGIN
  ids := durable_targets(ids, terms);
  PERFORM durable_lock(ARRAY(
    SELECT unnest(ARRAY[order_key, dedupe_key, parent, CASE WHEN is_workflow THEN id END])
      FROM durable_history WHERE id = ANY (ids)));
  ids := durable_hold_finished(ids, terms);
  WITH chosen AS (
    SELECT DISTINCT ON (key) id
      FROM (SELECT *, coalesce(dedupe_key, CASE WHEN debounce_until IS NOT NULL THEN order_key END, id) AS key
              FROM durable_history WHERE id = ANY (ids) AND state || '' = 'dead') h
     WHERE (SELECT true FROM durable_jobs WHERE dedupe_key = h.dedupe_key AND stage <> 'stopping' LIMIT 1) IS NULL
       AND (debounce_until IS NULL OR (
             SELECT true FROM durable_jobs WHERE order_key = h.order_key AND stage <> 'stopping' LIMIT 1) IS NULL)
     ORDER BY key, seq DESC),
  gone AS (DELETE FROM durable_history WHERE id = ANY (ARRAY(SELECT id FROM chosen)) RETURNING *),
  revived AS (
    INSERT INTO durable_jobs
           (seq, kind, created_at, run_at, rank, inbox_version, is_watched, is_workflow, id, stage, concurrency_key,
            rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, classes, tags, scheduled_for,
            parent, skipped, attempts, error, progress, call)
    OVERRIDING SYSTEM VALUE
    SELECT seq, kind, created_at, now(), rank, inbox_version, is_watched, is_workflow, id, 'behind', concurrency_key,
           rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, classes, tags, scheduled_for,
           parent, skipped, coalesce(attempts, '{}'), error, progress, call FROM gone
    RETURNING id)
  SELECT array_agg(id) INTO ids FROM revived;
  IF ids IS NULL THEN RETURN 0; END IF;
  IF terms->'entries' IS NOT NULL THEN
    PERFORM durable_write_entries(json_agg(json_build_object('writer', ids[1], 'key', key, 'data', data)), ids, ids)
       FROM json_to_recordset(terms->'entries') e (key text, data text);
  END IF;
  UPDATE durable_children SET state = 'unfinished', result = NULL, error = NULL WHERE job_id = ANY (ids);
  PERFORM durable_unblock(ids);
  RETURN cardinality(ids);
END $$;

CREATE FUNCTION durable_delete(ids text[], terms json) RETURNS integer ${ENTRY_POINT} AS $$
DECLARE
  unfinished text[];
  gone record;
  total integer := 0;
BEGIN
  ids := durable_targets(ids, terms);
  unfinished := durable_hold(ids, terms);
  IF unfinished <> '{}' THEN
    WITH deleted AS (
      DELETE FROM durable_jobs WHERE id = ANY (unfinished) AND stage <> 'claimed'
      RETURNING id, order_key, dedupe_key, parent, is_workflow)
    SELECT count(*)::int, array_agg(id) AS ids, array_agg(id) FILTER (WHERE is_workflow) AS workflows,
           array_agg(order_key) FILTER (WHERE order_key IS NOT NULL) AS order_keys,
           array_agg(dedupe_key) FILTER (WHERE dedupe_key IS NOT NULL AND is_workflow) AS dedupe_keys,
           array_agg(id) FILTER (WHERE parent IS NOT NULL) AS children
      INTO gone FROM deleted;
    total := gone.count;
    PERFORM durable_pass_on(gone.order_keys, gone.dedupe_keys), durable_tell_parents(gone.children),
            durable_forget(gone.ids, gone.workflows);
  END IF;
  RETURN total + durable_delete_history(durable_hold_finished(ids, terms));
END $$;

CREATE FUNCTION durable_follow(ids text[]) RETURNS void ${ENTRY_POINT} AS $$
BEGIN
  UPDATE durable_jobs SET is_watched = true WHERE id = ANY (durable_resolve(ids)) AND NOT is_watched;
END $$;

-- Gives the schedule as it is now, or as it was before it was removed.
CREATE FUNCTION durable_change_schedule(change json) RETURNS json ${ENTRY_POINT} AS $$
DECLARE
  given record;
  stored durable_schedules;
BEGIN
  SELECT *, to_timestamp(tick / 1000) AS due_at INTO given
    FROM json_to_record(change) c (type text, key text, revision text, cadence json, job json, tick float8);
  CASE given.type
    WHEN 'put' THEN
      INSERT INTO durable_schedules AS s
      VALUES (given.key, given.revision, given.cadence, given.job, false, given.tick, given.due_at, given.due_at)
          ON CONFLICT (key) DO UPDATE SET job = excluded.job;
      UPDATE durable_schedules
         SET revision = given.revision, cadence = given.cadence, tick = given.tick, due_at = given.due_at, offer_at = given.due_at
       WHERE key = given.key AND cadence::jsonb <> given.cadence::jsonb;
    WHEN 'pause' THEN
      UPDATE durable_schedules SET is_paused = true, revision = given.revision WHERE key = given.key;
    WHEN 'resume' THEN
      UPDATE durable_schedules
         SET is_paused = false, revision = given.revision, tick = greatest(tick, given.tick),
             due_at = CASE WHEN tick >= given.tick THEN due_at ELSE given.due_at END,
             offer_at = CASE WHEN tick >= given.tick THEN due_at ELSE given.due_at END
       WHERE key = given.key AND is_paused;
    WHEN 'remove' THEN
      DELETE FROM durable_schedules WHERE key = given.key RETURNING * INTO stored;
  END CASE;
  IF given.type <> 'remove' THEN SELECT * INTO stored FROM durable_schedules WHERE key = given.key; END IF;
  IF stored.key IS NULL THEN RETURN NULL; END IF;
  IF stored.offer_at < now() + interval '1 second' THEN PERFORM durable_tell('soon'); END IF;
  RETURN json_build_object('key', stored.key, 'revision', stored.revision, 'cadence', stored.cadence,
                           'job', stored.job, 'isPaused', stored.is_paused, 'tick', stored.tick);
END $$;
`;
