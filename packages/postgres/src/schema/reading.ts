// Format 3: how jobs, queues and workers are shown.

import { ENTRY_POINT } from './function.js';

export const READING = `
CREATE FUNCTION durable_keys(dedupe_key text, order_key text, debounce_until timestamptz, concurrency_key text, rate_key text)
  RETURNS json LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN concat(dedupe_key, order_key, concurrency_key, rate_key) <> '' THEN json_build_object(
           'dedupe', dedupe_key, 'order', CASE WHEN debounce_until IS NULL THEN order_key END,
           'debounce', CASE WHEN debounce_until IS NOT NULL THEN json_build_object('key', order_key) END,
           'concurrency', nullif(concurrency_key, ''), 'rate', nullif(rate_key, '')) END $$;

-- A delayed job whose time has come is waiting, whether or not a worker has noticed.
CREATE FUNCTION durable_state(stage text, run_at timestamptz, started_at timestamptz) RETURNS text
  LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN started_at IS NOT NULL THEN 'running'
              WHEN stage <> 'ready' AND run_at > pg_catalog.now() THEN 'delayed' ELSE 'waiting' END $$;

-- STABLE, so that a job which moves to the history meanwhile is found in one of the two tables.
CREATE FUNCTION durable_records(ids text[], with_call boolean) RETURNS SETOF json STABLE ${ENTRY_POINT} AS $$
BEGIN
  RETURN QUERY SELECT json_strip_nulls(coalesce(
    (SELECT json_build_object(
              'id', id, 'queue', queue, 'name', name, 'state', state, 'priority', -rank, 'tags', coalesce(tags, '{}'),
              'call', CASE WHEN with_call AND coalesce(expires_at > now(), true) THEN call END,
              'progress', progress, 'result', result, 'attempt', attempt,
              'attempts', coalesce(attempts, '{}'), 'error', error, 'recovered', recovered,
              'createdAt', durable_epoch(created_at), 'runAt', durable_epoch(run_at),
              'finishedAt', durable_epoch(finished_at), 'isExpired', nullif(expires_at <= now(), false),
              'isStopping', nullif(expires_at = 'infinity', false),
              'keys', durable_keys(dedupe_key, order_key, debounce_until, concurrency_key, rate_key),
              'endsItself', CASE WHEN is_workflow THEN (SELECT true FROM durable_entries WHERE job_id = g.id LIMIT 1) END,
              'isCancelling', CASE WHEN is_workflow THEN (SELECT true FROM durable_signals WHERE job_id = g.id AND dedupe = '#cancel') END,
              'isWorkflow', nullif(is_workflow, false), 'parent', parent, 'children', children)
       FROM durable_history WHERE id = g.id),
    (SELECT json_build_object(
              'id', id, 'queue', queue, 'name', name, 'state', state, 'priority', -rank, 'tags', coalesce(tags, '{}'),
              'classes', classes, 'call', CASE WHEN with_call THEN call END, 'progress', progress, 'attempt', attempt,
              'attempts', coalesce(attempts, '{}'), 'error', error, 'recovered', false,
              'createdAt', durable_epoch(created_at), 'runAt', durable_epoch(run_at),
              'startedAt', durable_epoch(started_at), 'worker', CASE WHEN state = 'running' THEN worker END,
              'keys', durable_keys(dedupe_key, order_key, debounce_until, concurrency_key, rate_key),
              'endsItself', CASE WHEN is_workflow THEN stage = 'claimed' OR (SELECT true FROM durable_entries WHERE job_id = g.id LIMIT 1) END,
              'isCancelling', CASE WHEN is_workflow THEN (SELECT true FROM durable_signals WHERE job_id = g.id AND dedupe = '#cancel') END,
              'isWorkflow', nullif(is_workflow, false), 'parent', parent, 'children', children,
              'waitingFor', CASE
                WHEN state = 'delayed' THEN suspended_for
                WHEN state = 'running' THEN NULL
                WHEN (SELECT is_paused FROM durable_queues q WHERE q.name = j.queue COLLATE "default") THEN 'resume'
                WHEN stage = 'claimed' THEN 'worker'
                WHEN stage = 'behind' THEN 'order'
                WHEN (SELECT free FROM durable_places(j.concurrency_key)) = 0 THEN 'concurrency'
                WHEN (SELECT free FROM durable_tokens(j.rate_key, now())) = 0 THEN 'rate'
                WHEN j.rate_key <> '' AND (SELECT true FROM durable_limit_events
                                            WHERE kind = 0 AND rate_key = j.rate_key AND held_until > now() LIMIT 1) THEN 'rate'
                ELSE 'worker' END)
       FROM durable_jobs j, durable_state(j.stage, j.run_at, j.started_at) state
      WHERE j.id = g.id AND j.stage <> 'stopping')))
    FROM (SELECT id, n, CASE WHEN (SELECT true FROM durable_children WHERE parent_id = resolved.id LIMIT 1)
                             THEN durable_child_counts(id, NULL) END AS children
            FROM (SELECT coalesce((SELECT job_id FROM durable_aliases WHERE id = given), given) AS id, n
                    FROM unnest(ids) WITH ORDINALITY u (given, n) OFFSET 0) resolved OFFSET 0) g;
END $$;

-- The unfinished jobs and dead letters, by queue and method. It has to read them all.
CREATE FUNCTION durable_counts() RETURNS json LANGUAGE plpgsql STABLE SET search_path FROM CURRENT
  SET jit = off SET extra_float_digits = 1 AS $$
BEGIN
  RETURN (
    WITH groups AS (
      SELECT queue, name, classes, concurrency_key, rate_key,
             count(*) FILTER (WHERE state = 'waiting') AS waiting, count(*) FILTER (WHERE state = 'delayed') AS delayed,
             count(*) FILTER (WHERE state = 'running') AS running, count(*) FILTER (WHERE state = 'dead') AS dead,
             count(*) FILTER (WHERE state = 'waiting' AND stage = 'claimed') AS prefetched,
             count(*) FILTER (WHERE state = 'waiting' AND stage IN ('ready', 'delayed')) AS ready,
             min(run_at) FILTER (WHERE state = 'waiting') AS oldest
        FROM (SELECT queue, name, classes, concurrency_key, rate_key, stage, run_at, durable_state(stage, run_at, started_at) AS state
                FROM durable_jobs WHERE stage <> 'stopping'
              UNION ALL
              SELECT queue, name, NULL, '', '', NULL, NULL, 'dead' FROM durable_history WHERE expires_at IS NULL) jobs
       GROUP BY 1, 2, 3, 4, 5),
    -- Groups that share a key share its room, so each gets what those before it have left.
    shared AS (
      SELECT *, greatest(least(ready,
                  (SELECT free FROM durable_places(concurrency_key) WHERE ready > 0) + ready
                    - sum(ready) OVER (PARTITION BY concurrency_key ROWS UNBOUNDED PRECEDING),
                  (SELECT free FROM durable_tokens(rate_key, now()) WHERE ready > 0) + ready
                    - sum(ready) OVER (PARTITION BY rate_key ROWS UNBOUNDED PRECEDING)), 0) AS startable
        FROM groups)
    SELECT coalesce(json_agg(methods), '[]') FROM (
      SELECT queue, name, classes, sum(waiting) AS waiting, sum(delayed) AS delayed, sum(running) AS running, sum(dead) AS dead,
             sum(waiting - prefetched - startable) AS limited,
             coalesce(round(greatest(durable_in_millis(now() - min(oldest)), 0)), 0) AS "oldestWaiting"
        FROM shared GROUP BY 1, 2, 3 ORDER BY 1, 2, 3) methods);
END $$;

CREATE FUNCTION durable_list_workers() RETURNS json STABLE ${ENTRY_POINT} AS $$
BEGIN
  RETURN to_json(ARRAY(
    SELECT w.info::jsonb || durable_signs(w) || jsonb_build_object(
             'startedAt', durable_epoch(w.started_at), 'lastSeenAt', durable_epoch(w.seen_at),
             'running', (SELECT count(*) FROM durable_jobs WHERE worker = w.id AND started_at IS NOT NULL))
      FROM durable_workers w ORDER BY w.started_at, w.id));
END $$;
`;
