// Format 3: the registry of workers, and what workers do besides running jobs.

import { ENTRY_POINT } from './function.js';

export const UPKEEP = `
-- Another role's backend does not show when it started, and then its pid has to do.
CREATE FUNCTION durable_signs(w durable_workers) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_strip_nulls(jsonb_build_object(
    'id', w.id, 'revision', w.revision, 'lease', w.lease, 'isLeaving', nullif(w.is_leaving, false),
    'silentFor', greatest(durable_in_millis(now() - w.seen_at), 0),
    'isConnected', CASE WHEN w.backend_pid IS NOT NULL THEN EXISTS (
      SELECT FROM pg_stat_get_activity(w.backend_pid) a WHERE coalesce(a.backend_start = w.backend_start, true)) END)) $$;

-- With no description it gives NULL if the worker is not registered with this revision.
CREATE FUNCTION durable_heartbeat(worker_id text, known_revision integer, description json, outcomes json)
  RETURNS json ${ENTRY_POINT} AS $$
DECLARE
  -- The SQL layer sets this on its reserved connection, if no pooler is in between.
  own_pid integer := CASE WHEN current_setting('nestjs_async.direct', true) = 'on' THEN pg_backend_pid() END;
  own_start timestamptz := (SELECT backend_start FROM pg_stat_get_activity(own_pid) WHERE own_pid IS NOT NULL);
BEGIN
  IF description IS NULL THEN
    UPDATE durable_workers SET seen_at = now(), backend_pid = own_pid, backend_start = own_start
     WHERE id = worker_id AND revision = known_revision;
    IF NOT FOUND THEN RETURN NULL; END IF;
  ELSE
    INSERT INTO durable_workers (id, revision, lease, is_leaving, started_at, backend_pid, backend_start, info)
    VALUES (worker_id, known_revision, (description->>'lease')::float8, coalesce((description->>'isLeaving')::boolean, false),
            now() - durable_millis((description->>'age')::float8), own_pid, own_start, description->'info')
        ON CONFLICT (id) DO UPDATE
       SET revision = excluded.revision, lease = excluded.lease, is_leaving = excluded.is_leaving, seen_at = now(),
           backend_pid = own_pid, backend_start = own_start, info = excluded.info;
  END IF;

  IF outcomes IS NOT NULL THEN
    INSERT INTO durable_outcomes AS o
    SELECT date_trunc('minute', now()), queue, name, outcome, sum(count)
      FROM json_populate_recordset(NULL::durable_outcomes, outcomes) GROUP BY 2, 3, 4 ORDER BY 2, 3, 4
        ON CONFLICT (minute, queue, name, outcome) DO UPDATE SET count = o.count + excluded.count;
  END IF;

  RETURN json_build_object(
    'claims', ARRAY(SELECT json_build_array(id, token, stage = 'stopping', CASE WHEN is_workflow THEN inbox_version END)
                      FROM durable_jobs WHERE worker = worker_id),
    'others', ARRAY(SELECT durable_signs(w) FROM durable_workers w WHERE id <> worker_id),
    'uptime', durable_in_millis(now() - pg_postmaster_start_time()));
END $$;

CREATE FUNCTION durable_evict(worker_id text, silent_for float8) RETURNS void ${ENTRY_POINT} AS $$
DECLARE
  was_leaving boolean;
BEGIN
  DELETE FROM durable_workers WHERE id = worker_id AND (silent_for = 0 OR seen_at <= now() - durable_millis(silent_for))
  RETURNING is_leaving INTO was_leaving;
  IF EXISTS (SELECT FROM durable_workers WHERE id = worker_id) THEN RETURN; END IF;

  PERFORM durable_lock(ARRAY(SELECT unnest(ARRAY[order_key, dedupe_key]) FROM durable_jobs WHERE worker = worker_id));
  UPDATE durable_jobs j
     SET stage = 'ready', worker = NULL, token = NULL, started_at = NULL, is_alone = false, has_lapsed = true,
         crashes = j.crashes + (j.started_at IS NOT NULL AND was_leaving IS NOT TRUE)::int,
         lone_crashes = j.lone_crashes + (j.is_alone AND was_leaving IS NOT TRUE)::int,
         attempts = durable_append(j.attempts, CASE WHEN j.started_at IS NOT NULL THEN json_build_object(
           'attempt', j.attempt, 'outcome', CASE WHEN was_leaving THEN 'interrupted' ELSE 'crashed' END,
           'startedAt', durable_epoch(j.started_at), 'finishedAt', durable_epoch(now()), 'worker', worker_id) END)
   WHERE j.worker = worker_id AND j.stage || '' = 'claimed';
  PERFORM durable_stopped(ARRAY(SELECT id FROM durable_jobs WHERE worker = worker_id));
END $$;

-- Makes delayed jobs ready whose time has come, and tells a worker all that it polls for.
CREATE FUNCTION durable_poll() RETURNS json ${ENTRY_POINT} AS $$
BEGIN
  UPDATE durable_jobs SET stage = 'ready', suspended_for = NULL WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM durable_jobs WHERE stage = 'delayed' AND run_at <= now()
     ORDER BY run_at LIMIT 1000 FOR UPDATE SKIP LOCKED));

  RETURN json_build_object(
    -- One probe of the index for each kind. Its last stage is 'ready' if it has any such job.
    'kinds', ARRAY(
      WITH RECURSIVE kinds AS (
        (SELECT kind, queue, name, setup, classes, stage FROM durable_jobs
          WHERE worker IS NULL ORDER BY kind DESC, stage DESC LIMIT 1)
        UNION ALL
        SELECT next.* FROM kinds k,
               LATERAL (SELECT kind, queue, name, setup, classes, stage FROM durable_jobs
                         WHERE worker IS NULL AND kind < k.kind ORDER BY kind DESC, stage DESC LIMIT 1) next)
      SELECT json_build_object('id', kind, 'queue', queue, 'name', name, 'setup', setup,
                               'classes', coalesce(classes, '{}'), 'isDue', stage = 'ready') FROM kinds),
    'controls', (SELECT json_object_agg(name, json_build_object('isPaused', is_paused, 'concurrency', concurrency))
                   FROM durable_queues WHERE is_paused OR concurrency IS NOT NULL),
    'nextJob', durable_in_millis(
      (SELECT run_at FROM durable_jobs WHERE stage = 'delayed' ORDER BY run_at LIMIT 1) - clock_timestamp()),
    'nextTick', durable_in_millis(
      (SELECT offer_at FROM durable_schedules WHERE NOT is_paused ORDER BY offer_at LIMIT 1) - clock_timestamp()),
    'hasInbox', (SELECT seq FROM durable_inbox WHERE not_before <= now() ORDER BY seq LIMIT 1) IS NOT NULL);
END $$;

-- Removes a step of the jobs that are no longer kept, and gives their number.
CREATE FUNCTION durable_purge(grace float8, most integer) RETURNS integer ${ENTRY_POINT} AS $$
BEGIN
  RETURN durable_delete_history(
    ARRAY(SELECT id FROM durable_history WHERE expires_at < now() - durable_millis(grace)
           ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED)
    || ARRAY(SELECT dead.id FROM durable_queues q,
                    LATERAL (SELECT id FROM durable_history
                              WHERE expires_at IS NULL AND queue = q.name COLLATE "C"
                                AND finished_at < now() - durable_millis(q.keep_dead)
                              ORDER BY finished_at LIMIT most FOR UPDATE SKIP LOCKED) dead
              WHERE q.keep_dead IS NOT NULL LIMIT most));
END $$;

-- What needs doing only now and then.
CREATE FUNCTION durable_tidy() RETURNS void ${ENTRY_POINT} AS $$
BEGIN
  -- A worker can claim while it is being evicted, and die before it has registered again.
  PERFORM durable_evict(holder, 1000) FROM (
    WITH RECURSIVE holders (holder) AS (
      (SELECT worker FROM durable_jobs WHERE worker IS NOT NULL ORDER BY worker LIMIT 1)
      UNION ALL
      SELECT (SELECT worker FROM durable_jobs WHERE worker > holder ORDER BY worker LIMIT 1)
        FROM holders WHERE holder IS NOT NULL)
    SELECT holder FROM holders
     WHERE holder IS NOT NULL AND NOT EXISTS (SELECT FROM durable_workers WHERE id = holder) OFFSET 0) unregistered;

  DELETE FROM durable_outcomes WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM durable_outcomes WHERE minute < now() - interval '61 minutes' FOR UPDATE SKIP LOCKED));
  -- A full bucket is the same as none. Only rows that no claim is writing are taken.
  DELETE FROM durable_rates WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM durable_rates r
     WHERE held_until < now() AND coalesce((SELECT spent FROM durable_tokens(r.key, now())), 0) = 0
     LIMIT 20000 FOR UPDATE SKIP LOCKED));
END $$;

-- Gives unclaimed jobs of a kind what today's code makes of them.
CREATE FUNCTION durable_revise(old_kind bigint, revisions json) RETURNS void ${ENTRY_POINT} AS $$
DECLARE
  given durable_new_job[] := ARRAY(SELECT r FROM json_populate_recordset(NULL::durable_new_job, revisions) r);
  ids text[] := ARRAY(SELECT id FROM unnest(given) ORDER BY 1);
  order_keys text[] := ARRAY(SELECT order_key FROM durable_jobs WHERE id = ANY (ids) UNION SELECT order_key FROM unnest(given));
BEGIN
  PERFORM durable_lock(order_keys || ARRAY(SELECT dedupe_key FROM unnest(given)));
  UPDATE durable_jobs j
     SET kind = g.kind, queue = g.queue, name = g.name, setup = g.setup, rank = -coalesce(g.priority, 0),
         concurrency_key = coalesce(g.concurrency_key, ''), rate_key = coalesce(g.rate_key, ''), order_key = g.order_key,
         debounce_until = CASE WHEN g.is_debounced
                               THEN coalesce(j.debounce_until, now() + durable_millis(g.max_wait), 'infinity') END,
         dedupe_key = CASE WHEN j.dedupe_key = g.dedupe_key OR durable_is_leaving(j.id, j.stage, j.inbox_version) THEN j.dedupe_key
                           WHEN g.nth = 1 AND (SELECT true FROM durable_jobs WHERE dedupe_key = g.dedupe_key LIMIT 1) IS NULL
                           THEN g.dedupe_key END,
         stage = CASE WHEN j.order_key IS DISTINCT FROM g.order_key THEN 'behind' ELSE j.stage END
    FROM (SELECT *, row_number() OVER (PARTITION BY dedupe_key ORDER BY ordinality) AS nth
            FROM unnest(given) WITH ORDINALITY ORDER BY id) g
   WHERE j.id = ANY (ARRAY[g.id]) AND j.kind + 0 = old_kind AND j.stage NOT IN ('claimed', 'stopping');
  -- A later call may have come first under the new key. Unless it has begun, it goes behind these.
  UPDATE durable_jobs j SET stage = 'behind'
   WHERE j.id = ANY (ARRAY(SELECT (SELECT id FROM durable_jobs WHERE order_key = key ORDER BY stage = 'behind', seq LIMIT 1)
                             FROM unnest(order_keys) key))
     AND j.stage || '' IN ('ready', 'delayed') AND j.attempts IS NULL
     AND (SELECT true FROM durable_entries WHERE job_id = j.id LIMIT 1) IS NULL
     AND j.seq > (SELECT seq FROM durable_jobs WHERE order_key = j.order_key ORDER BY stage = 'behind', seq OFFSET 1 LIMIT 1);
  PERFORM durable_unblock(ids);
  PERFORM durable_pass_on(order_keys, NULL);
END $$;

CREATE FUNCTION durable_declare(queues json, limits json, is_tentative boolean) RETURNS void ${ENTRY_POINT} AS $$
DECLARE
  changed text[];
BEGIN
  INSERT INTO durable_queues AS q (name, keep_finished, keep_dead)
  SELECT * FROM json_to_recordset(queues) g (name text, "keepFinished" float8, "keepDead" float8) ORDER BY 1
      ON CONFLICT (name) DO UPDATE SET keep_finished = excluded.keep_finished, keep_dead = excluded.keep_dead
   WHERE (q.keep_finished IS NULL OR NOT is_tentative)
     AND (q.keep_finished, q.keep_dead) IS DISTINCT FROM (excluded.keep_finished, excluded.keep_dead);

  WITH declared AS (
    INSERT INTO durable_limits AS l
    SELECT DISTINCT * FROM json_populate_recordset(NULL::durable_limits, limits) ORDER BY 1, 2
        ON CONFLICT (kind, name) DO UPDATE SET max = excluded.max, per = excluded.per
     WHERE NOT is_tentative AND (l.max, l.per) IS DISTINCT FROM (excluded.max, excluded.per)
    RETURNING name)
  SELECT array_agg(name) INTO changed FROM declared;
  IF changed IS NULL THEN RETURN; END IF;

  PERFORM pg_advisory_xact_lock('durable_jobs'::regclass::oid::int, 64);
  UPDATE durable_gates SET opens_at = now() WHERE durable_limit_name(substr(key, 2)) = ANY (changed);
  PERFORM durable_tell('poll');
END $$;
`;
