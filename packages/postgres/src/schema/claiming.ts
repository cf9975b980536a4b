// Format 3: how a worker takes jobs, and starts them.

import { ENTRY_POINT } from './function.js';

export const CLAIMING = `
CREATE TYPE durable_pick AS (row_id tid, rank integer, run_at timestamptz, seq bigint);

-- Locks the first ready jobs of these kinds that have no limit, as if the kinds were one queue.
--
-- The index is by kind, so jobs that a worker cannot run are never read. The kind whose first job
-- is the nth to come can have about 1/n of the first jobs, so it is read only that deep. The merge is
-- exact up to the horizon: the first job after which some kind was not read on.
CREATE FUNCTION durable_pick_plain(kinds bigint[], wanted integer) RETURNS durable_pick[] LANGUAGE plpgsql AS $$
DECLARE
  picks durable_pick[] := '{}';
  horizon durable_pick := (NULL::tid, -2147483648, '-infinity'::timestamptz, 0::bigint);
  reach integer := wanted;
  round record;
BEGIN
  LOOP
    WITH heads AS (
      SELECT k AS kind, h.*, reach / row_number() OVER (ORDER BY h.rank, h.run_at, h.seq) + 1 AS depth
        FROM unnest(kinds) k,
             LATERAL (SELECT rank, run_at, seq FROM durable_jobs
                       WHERE stage = 'ready' AND concurrency_key = '' AND rate_key = '' AND kind = k
                         AND (rank, run_at, seq) > (horizon.rank, horizon.run_at, horizon.seq)
                       ORDER BY rank, run_at, seq LIMIT 1) h),
    merged AS MATERIALIZED (
      SELECT j.*, j.n = h.depth AS is_last
        FROM heads h,
             LATERAL (SELECT *, row_number() OVER () AS n
                        FROM (SELECT ctid, rank, run_at, seq FROM durable_jobs
                               WHERE stage = 'ready' AND concurrency_key = '' AND rate_key = '' AND kind = h.kind
                                 AND (rank, run_at, seq) >= (h.rank, h.run_at, h.seq)
                               ORDER BY rank, run_at, seq LIMIT h.depth) deep) j
       ORDER BY j.rank, j.run_at, j.seq),
    edge AS MATERIALIZED (SELECT ctid, rank, run_at, seq FROM merged WHERE is_last LIMIT 1)
    SELECT (SELECT edge::durable_pick FROM edge) AS horizon, ARRAY(
             SELECT (locked.ctid, m.rank, m.run_at, m.seq)::durable_pick
               FROM merged m,
                    LATERAL (SELECT ctid FROM durable_jobs
                              WHERE ctid = m.ctid AND stage || '' = 'ready' AND kind + 0 = ANY (kinds)
                                FOR UPDATE SKIP LOCKED) locked
              WHERE coalesce((m.rank, m.run_at, m.seq) <= (SELECT rank, run_at, seq FROM edge), true)
              LIMIT wanted - cardinality(picks)) AS picks
      INTO round;
    picks := picks || round.picks;
    horizon := round.horizon;
    EXIT WHEN cardinality(picks) = wanted OR horizon.seq IS NULL;
    -- Nothing was free: another worker is claiming these very jobs.
    reach := CASE WHEN round.picks = '{}' THEN least(reach * 2 + 16, 4000) ELSE wanted - cardinality(picks) END;
  END LOOP;
  RETURN picks;
END $$;

-- Gives locked jobs to a worker, the first ones as running. The server commits only after it has
-- sent the answer, so large arguments are left out: a blocked worker must not make it wait.
CREATE FUNCTION durable_take(row_ids tid[], started integer, worker_id text, claim_token bigint) RETURNS json
  LANGUAGE plpgsql AS $$
DECLARE
  jobs json;
BEGIN
  WITH taken AS (
    UPDATE durable_jobs j
       SET stage = 'claimed', worker = worker_id, token = claim_token, suspended_for = NULL,
           started_at = CASE WHEN g.n <= started THEN now() END
      FROM unnest(row_ids) WITH ORDINALITY g (row_id, n) WHERE j.ctid = g.row_id
    RETURNING json_build_array(j.id, j.kind, j.seq,
      CASE WHEN pg_column_size(j.call) > 2000 THEN NULL WHEN octet_length(j.call::text) <= 4000 THEN j.call END, -j.rank,
      CASE WHEN j.attempt > 1 OR j.has_lapsed OR j.is_workflow OR num_nonnulls(j.scheduled_for, j.order_key, j.parent) > 0
           THEN json_build_array(j.attempt, j.crashes, j.lone_crashes, j.has_lapsed, j.scheduled_for,
                  j.is_workflow AND (j.inbox_version > 0 OR (SELECT true FROM durable_entries WHERE job_id = j.id LIMIT 1) IS NOT NULL),
                  array_remove(ARRAY[j.order_key, j.parent, CASE WHEN j.is_workflow THEN j.dedupe_key END], NULL))
           END) AS job)
  SELECT json_agg(job) INTO jobs FROM taken;
  RETURN json_build_object('started', started, 'jobs', jobs);
END $$;

-- Claims jobs that have a limit, unless enough of the plain ones come before them.
CREATE FUNCTION durable_claim_limited(
  kinds bigint[], wanted integer, free_slots integer, plain durable_pick[], worker_id text, claim_token bigint,
  OUT parts json[], OUT taken integer, OUT started integer, OUT has_more boolean) LANGUAGE plpgsql AS $$
DECLARE
  at timestamptz;
  visits durable_visit[];
  most integer := wanted;
  round record;
BEGIN
  -- The lock of limits. Only claims take it, and each for this one statement.
  PERFORM pg_advisory_xact_lock('durable_jobs'::regclass::oid::int, 64);
  at := clock_timestamp();
  taken := 0;
  started := 0;
  has_more := durable_take_events(kinds, at);

  FOR rounds IN 1..50 LOOP
    PERFORM durable_open_gates(kinds, at, wanted);
    visits := durable_next_groups(kinds, at, most);
    IF visits = '{}' THEN RETURN; END IF;

    WITH offered AS (
      SELECT j.*, v.row_id AS group_id, v.turn, v.rank, v.concurrency_key, v.rate_key, v.places, v.tokens
        FROM unnest(visits) v,
             LATERAL (SELECT *, row_number() OVER () AS nth
                        FROM (SELECT ctid, run_at, seq FROM durable_jobs
                               WHERE stage = 'ready' AND concurrency_key || rate_key <> '' AND kind = v.kind
                                 AND concurrency_key = v.concurrency_key AND rate_key = v.rate_key AND rank = v.rank
                               ORDER BY run_at, seq
                               LIMIT greatest(least(v.places, v.tokens, (wanted - taken - 1) / cardinality(visits) + 1), 0)) first) j),
    -- Several groups can share a key.
    allowed AS MATERIALIZED (
      SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY concurrency_key ORDER BY nth, turn) AS place,
                            row_number() OVER (PARTITION BY rate_key ORDER BY nth, turn) AS token FROM offered) o
       WHERE coalesce(place <= places, true) AND coalesce(token <= tokens, true)
       ORDER BY nth, turn LIMIT wanted - taken),
    merged AS (
      SELECT *, taken + row_number() OVER (ORDER BY rank, run_at, seq) AS position
        FROM (SELECT ctid, rank, run_at, seq, group_id, rate_key, nth, turn FROM allowed
              UNION ALL SELECT *, NULL, NULL, NULL, NULL FROM unnest(plain)) both_sorts),
    chosen AS MATERIALIZED (
      SELECT locked.ctid, m.group_id, m.rate_key, m.position
        FROM merged m,
             LATERAL (SELECT ctid FROM durable_jobs WHERE ctid = m.ctid AND stage || '' = 'ready' AND kind + 0 = ANY (kinds)
                         FOR UPDATE SKIP LOCKED) locked
       WHERE m.group_id IS NOT NULL AND m.position <= wanted ORDER BY m.nth, m.turn),
    spent AS (
      INSERT INTO durable_rates (key, spent, counted_at)
      SELECT rate_key, t.spent + c.count, at
        FROM (SELECT rate_key, count(*) FROM chosen WHERE rate_key <> '' GROUP BY 1) c, durable_tokens(c.rate_key, at) t
          ON CONFLICT (key) DO UPDATE SET spent = excluded.spent, counted_at = at)
    SELECT array_agg(ctid) AS row_ids, array_agg(group_id) AS served, count(*)::int AS taken,
           (count(*) FILTER (WHERE position <= free_slots))::int AS started
      INTO round FROM chosen;

    IF round.taken > 0 THEN
      parts := parts || durable_take(round.row_ids, round.started, worker_id, claim_token);
      taken := taken + round.taken;
      started := started + round.started;
    END IF;
    IF NOT durable_update_groups(visits, round.served) OR taken = wanted THEN RETURN; END IF;
    -- Many groups are out of room, so the next round blocks more of them at once.
    most := CASE WHEN round.taken = 0 THEN least(most * 4, 1000) ELSE wanted - taken END;
  END LOOP;
  has_more := true;
END $$;

CREATE FUNCTION durable_claim(worker_id text, claim_token bigint, queue_name text, kinds bigint[],
                              wanted integer, free_slots integer, has_relayed boolean) RETURNS json ${ENTRY_POINT} AS $$
DECLARE
  state record;
  plain durable_pick[];
  parts json[];
  taken integer := 0;
  started integer := 0;
  has_more boolean;
  next_at timestamptz;
BEGIN
  SELECT CASE WHEN NOT EXISTS (SELECT FROM durable_workers WHERE id = worker_id) THEN 'unregistered'
              -- A cancel that has committed must come first.
              WHEN NOT has_relayed AND EXISTS (
                SELECT FROM durable_inbox WHERE control IS NOT NULL AND not_before <= now()) THEN 'inbox'
              WHEN (SELECT is_paused FROM durable_queues WHERE name = queue_name) THEN 'paused' END AS refusal,
         EXISTS (SELECT FROM durable_limit_events WHERE kind = ANY (kinds))
           OR EXISTS (SELECT FROM durable_groups WHERE kind = ANY (kinds) AND blocked_by IS NULL)
           OR EXISTS (SELECT FROM durable_gates WHERE kind + 0 = ANY (kinds)) AS has_limited
    INTO state;
  IF state.refusal IS NOT NULL THEN RETURN json_build_object('refusal', state.refusal); END IF;

  plain := durable_pick_plain(kinds, wanted);
  IF state.has_limited THEN
    SELECT * INTO parts, taken, started, has_more
      FROM durable_claim_limited(kinds, wanted, free_slots, plain, worker_id, claim_token);
    next_at := CASE WHEN has_more THEN now() ELSE (
      SELECT nullif(min((SELECT opens_at FROM durable_gates WHERE kind + 0 = k ORDER BY opens_at LIMIT 1)), 'infinity')
        FROM unnest(kinds) k) END;
  END IF;
  IF plain <> '{}' AND taken < wanted THEN
    parts := parts || durable_take(
      ARRAY(SELECT row_id FROM unnest(plain) LIMIT wanted - taken), free_slots - started, worker_id, claim_token);
  END IF;
  RETURN json_build_object('parts', parts, 'nextIn', durable_in_millis(next_at - clock_timestamp()));
END $$;

-- The calls that a claim has left out: the needed ones, and then more up to this many bytes. A job
-- that was cancelled since its claim has its call in the history.
CREATE FUNCTION durable_calls(ids text[], needed integer, most integer) RETURNS SETOF json STABLE ${ENTRY_POINT} AS $$
DECLARE
  stored json;
  bytes bigint := 0;
BEGIN
  FOR n IN 1..cardinality(ids) LOOP
    EXIT WHEN n > needed AND bytes >= most;
    stored := coalesce((SELECT call FROM durable_jobs WHERE id = ids[n]), (SELECT call FROM durable_history WHERE id = ids[n]));
    bytes := bytes + coalesce(octet_length(stored::text), 0);
    RETURN NEXT stored;
  END LOOP;
END $$;

-- Gives the ids of the jobs that may start.
CREATE FUNCTION durable_start(ids text[], tokens bigint[]) RETURNS text[] ${ENTRY_POINT} AS $$
BEGIN
  WITH started AS (
    UPDATE durable_jobs j SET started_at = now() FROM unnest(ids, tokens) g (id, token)
     WHERE j.id = ANY (ARRAY[g.id]) AND j.token = g.token AND j.stage || '' = 'claimed'
       AND j.queue <> ALL (ARRAY(SELECT name FROM durable_queues WHERE is_paused))
       AND (j.rate_key = '' OR NOT EXISTS (
             SELECT FROM durable_rates WHERE key = j.rate_key AND held_until > now()
             UNION ALL
             SELECT FROM durable_limit_events WHERE kind = 0 AND rate_key = j.rate_key AND held_until > now()))
    RETURNING j.token || ' ' || j.id AS claim)
  SELECT array_agg(claim) INTO ids FROM started;
  RETURN ids;
END $$;

CREATE FUNCTION durable_save(patches json) RETURNS void ${ENTRY_POINT} AS $$
BEGIN
  UPDATE durable_jobs j
     SET started_at = coalesce(to_timestamp(p.started_at / 1000), j.started_at, now()),
         is_alone = coalesce(p.is_alone, j.is_alone), progress = coalesce(p.progress, j.progress)
    FROM json_to_recordset(patches) p (id text, token bigint, started_at float8, is_alone boolean, progress json)
   WHERE j.id = ANY (ARRAY[p.id]) AND j.token = p.token AND j.stage || '' = 'claimed';
END $$;
`;
