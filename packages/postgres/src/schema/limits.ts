// Format 3: concurrency and rate limits, as a claim applies them.
//
// The ready jobs with the same limit keys form a group. A claim reads the open groups in turn. One
// whose key is used up is blocked at that key's gate, and costs nothing until the gate opens: when
// a place comes free, or at the time of the next token.

export const LIMITS = `
CREATE FUNCTION durable_limit_name(key text) RETURNS text LANGUAGE sql IMMUTABLE
  AS $$ SELECT left(key, length(key) - strpos(reverse(key), ':')) COLLATE "default" $$;

-- How many more jobs of a concurrency key may start. No row for a limit that nobody has declared.
CREATE FUNCTION durable_places(limit_key text) RETURNS TABLE (free integer) LANGUAGE sql STABLE AS $$
  SELECT greatest(l.max - (SELECT count(*) FROM durable_jobs
                            WHERE concurrency_key = limit_key AND concurrency_key <> ''
                              AND stage IN ('claimed', 'stopping')), 0)::int
    FROM durable_limits l
   WHERE limit_key <> '' AND l.kind = 'concurrency' AND l.name = durable_limit_name(limit_key) $$;

-- The bucket of a rate key, which refills evenly. It holds 1 + max / 20 tokens: that small burst
-- makes up for the time between a token and the claim that takes it.
CREATE FUNCTION durable_tokens(limit_key text, at timestamptz)
  RETURNS TABLE (free integer, spent float8, next_at timestamptz) LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN r.held_until > at THEN 0 ELSE greatest(floor(1 + l.max / 20.0 - b.spent + 1e-6), 0)::int END,
         b.spent, greatest(at + durable_millis((b.spent - l.max / 20.0) * l.per / l.max + 0.01), r.held_until)
    FROM durable_limits l
         LEFT JOIN LATERAL (SELECT * FROM durable_rates WHERE key = limit_key OFFSET 0) r ON true,
         LATERAL (SELECT greatest(r.spent - durable_in_millis(at - r.counted_at) * l.max / l.per, 0) AS spent) b
   WHERE limit_key <> '' AND l.kind = 'rate' AND l.name = durable_limit_name(limit_key) $$;

-- Takes in what has happened since the last claim. It gives whether more events are waiting.
CREATE FUNCTION durable_take_events(kinds bigint[], at timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  arrivals integer;
BEGIN
  WITH events AS (DELETE FROM durable_limit_events WHERE kind = 0 RETURNING *),
  rates AS (
    INSERT INTO durable_rates AS r (key, spent, counted_at, held_until)
    SELECT rate_key, greatest(coalesce((SELECT spent FROM durable_tokens(rate_key, at)), 0) - unused, 0), at, held_until
      FROM (SELECT rate_key, count(*) - count(held_until) AS unused, coalesce(max(held_until), '-infinity') AS held_until
              FROM events WHERE rate_key <> '' GROUP BY 1) e
        ON CONFLICT (key) DO UPDATE
       SET spent = excluded.spent, counted_at = at, held_until = greatest(r.held_until, excluded.held_until))
  UPDATE durable_gates SET opens_at = least(opens_at, at)
   WHERE key = ANY (ARRAY(SELECT CASE WHEN rate_key = '' THEN 'c' || concurrency_key ELSE 'r' || rate_key END FROM events));

  WITH events AS (
    DELETE FROM durable_limit_events WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM durable_limit_events WHERE kind = ANY (kinds) LIMIT 5000))
    RETURNING *),
  grouped AS (
    INSERT INTO durable_groups (kind, concurrency_key, rate_key, rank)
    SELECT kind, concurrency_key, rate_key, rank FROM events GROUP BY 1, 2, 3, 4 ORDER BY min(seq)
        ON CONFLICT DO NOTHING)
  SELECT count(*) INTO arrivals FROM events;
  RETURN arrivals = 5000;
END $$;

-- At each gate whose time has come, lets as many groups through as its key has room for.
CREATE FUNCTION durable_open_gates(kinds bigint[], at timestamptz, wanted integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  WITH due AS MATERIALIZED (
    SELECT g.ctid, g.next_at, g.free, ARRAY(
             SELECT ctid FROM durable_groups WHERE blocked_by = g.key AND kind = g.kind
              ORDER BY rank, turn LIMIT g.free + 1) AS waiting
      FROM (SELECT g.ctid, g.key, g.kind, coalesce(t.next_at, 'infinity') AS next_at,
                   least(p.free, t.free, wanted) AS free
              FROM (SELECT ctid, * FROM durable_gates WHERE kind + 0 = ANY (kinds) AND opens_at <= at LIMIT 1000) g
                   LEFT JOIN LATERAL (SELECT * FROM durable_places(substr(g.key, 2)) WHERE g.key ^@ 'c' OFFSET 0) p ON true
                   LEFT JOIN LATERAL (SELECT * FROM durable_tokens(substr(g.key, 2), at) WHERE g.key ^@ 'r' OFFSET 0) t ON true
            OFFSET 0) g),
  opened AS (
    UPDATE durable_groups SET blocked_by = NULL WHERE ctid = ANY (ARRAY(SELECT unnest(waiting[:free]) FROM due))),
  emptied AS (
    DELETE FROM durable_gates WHERE ctid = ANY (ARRAY(SELECT ctid FROM due WHERE cardinality(waiting) <= free)))
  UPDATE durable_gates g SET opens_at = due.next_at
    FROM due WHERE g.ctid = due.ctid AND due.free = 0 AND cardinality(due.waiting) > 0;
END $$;

-- How much of a key a group must leave to other queues: one for each that has a better group at a
-- gate which has just opened. Its workers are about to come, or else the claim on it lapses.
CREATE FUNCTION durable_owed(gate text, kinds bigint[], at timestamptz, own_rank integer, own_turn bigint)
  RETURNS TABLE (owed integer) LANGUAGE sql STABLE AS $$
  SELECT count(*)::int FROM durable_gates g
   WHERE g.key = gate AND g.kind <> ALL (kinds) AND g.opens_at + '0' BETWEEN at - interval '600 milliseconds' AND at
     AND (SELECT (rank, turn) < (own_rank, own_turn) FROM durable_groups
           WHERE blocked_by = gate AND kind = g.kind ORDER BY rank, turn LIMIT 1) $$;

CREATE TYPE durable_visit AS (
  row_id tid, kind bigint, concurrency_key text COLLATE "C", rate_key text COLLATE "C", rank integer,
  turn bigint, places integer, tokens integer, gate text COLLATE "C", opens_at timestamptz);

-- The open groups of the highest priority, in turn. One that has no room comes with its gate.
-- A place that has come free since this claim took the events is left to the next claim, which will
-- also know of every job that was stored before that.
CREATE FUNCTION durable_next_groups(kinds bigint[], at timestamptz, most integer) RETURNS durable_visit[]
  LANGUAGE plpgsql AS $$
BEGIN
  RETURN ARRAY(
    WITH freed AS MATERIALIZED (
      SELECT jsonb_object_agg(concurrency_key, count) AS places
        FROM (SELECT concurrency_key, count(*) FROM durable_limit_events WHERE kind = 0 AND concurrency_key <> '' GROUP BY 1) e)
    SELECT (g.ctid, g.kind, g.concurrency_key, g.rate_key, g.rank, g.turn, p.free - p.owed, t.free - t.owed,
            CASE WHEN t.free <= t.owed THEN 'r' || g.rate_key WHEN p.free <= p.owed THEN 'c' || g.concurrency_key END,
            CASE WHEN t.free = 0 THEN t.next_at WHEN t.free <= t.owed OR p.free > 0 THEN at + interval '20 milliseconds'
                 ELSE 'infinity' END)::durable_visit
      FROM (SELECT *, min(rank) OVER () AS best FROM (
              SELECT g.* FROM unnest(kinds) k,
                     LATERAL (SELECT ctid, * FROM durable_groups WHERE kind = k AND blocked_by IS NULL
                               ORDER BY rank, turn LIMIT most) g
               ORDER BY rank, turn LIMIT most) first) g
           LEFT JOIN LATERAL (SELECT free, owed + coalesce(((SELECT places FROM freed)->>g.concurrency_key)::int, 0) AS owed
                                FROM durable_places(g.concurrency_key),
                                     durable_owed('c' || g.concurrency_key, kinds, at, g.rank, g.turn) OFFSET 0) p ON true
           LEFT JOIN LATERAL (SELECT * FROM durable_tokens(g.rate_key, at),
                                     durable_owed('r' || g.rate_key, kinds, at, g.rank, g.turn) OFFSET 0) t ON true
     WHERE g.rank = g.best ORDER BY g.turn);
END $$;

-- After a round of claims: drops the groups that are empty, blocks those that had no room, and
-- sends those that were served to the back. It gives whether anything has changed.
CREATE FUNCTION durable_update_groups(visits durable_visit[], served tid[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  changes integer;
BEGIN
  WITH visited AS MATERIALIZED (
    SELECT v.*, v.row_id IN (SELECT unnest(served)) AS is_served,
           (SELECT true FROM durable_jobs
             WHERE stage = 'ready' AND concurrency_key || rate_key <> '' AND kind = v.kind
               AND concurrency_key = v.concurrency_key AND rate_key = v.rate_key AND rank = v.rank
             LIMIT 1) IS NULL AS is_empty
      FROM unnest(visits) v),
  dropped AS (DELETE FROM durable_groups WHERE ctid = ANY (ARRAY(SELECT row_id FROM visited WHERE is_empty))),
  blocked AS (
    UPDATE durable_groups g SET blocked_by = v.gate FROM visited v
     WHERE g.ctid = v.row_id AND NOT v.is_empty AND v.gate IS NOT NULL),
  closed AS (
    INSERT INTO durable_gates
    SELECT gate, kind, min(opens_at) FROM visited WHERE NOT is_empty AND gate IS NOT NULL GROUP BY 1, 2
        ON CONFLICT (key, kind) DO UPDATE SET opens_at = excluded.opens_at),
  moved AS (
    UPDATE durable_groups g SET turn = DEFAULT FROM visited v WHERE g.ctid = v.row_id AND NOT v.is_empty AND v.is_served)
  SELECT count(*) INTO changes FROM visited WHERE is_empty OR is_served OR gate IS NOT NULL;
  RETURN changes > 0;
END $$;
`;
