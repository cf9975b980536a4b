// Format 3: how a worker stores what has become of its jobs.

import { ENTRY_POINT } from './function.js';

export const SETTLING = `
-- Ends the claims of jobs that are to run again, and gives their number.
CREATE FUNCTION durable_put_back(settlements durable_settlement[]) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
  total integer;
  outdated text[];
BEGIN
  WITH put_back AS (
    UPDATE durable_jobs j
       SET (run_at, stage, suspended_for) = (
             SELECT at, CASE WHEN at > now() THEN 'delayed' ELSE 'ready' END, CASE WHEN at > now() THEN s.suspended_for END
               FROM (SELECT CASE WHEN s.suspended_for IS NULL THEN coalesce(now() + durable_millis(s.delay), least(j.run_at, now()))
                                 WHEN j.inbox_version > s.seen THEN now()
                                 ELSE greatest(now(), coalesce(j.created_at + durable_millis(s.until - coalesce(j.skipped, 0) + 0.01),
                                                               now() + interval '36500 days')) END AS at) due),
           worker = NULL, started_at = NULL, is_alone = false,
           attempt = j.attempt + coalesce(s.spends_attempt, false)::int,
           crashes = CASE WHEN s.resets_crashes THEN 0 ELSE j.crashes END,
           lone_crashes = CASE WHEN s.resets_crashes THEN 0 ELSE j.lone_crashes END,
           has_lapsed = j.has_lapsed AND s.resets_crashes IS NOT TRUE,
           attempts = durable_append(j.attempts, s.attempt),
           error = CASE WHEN s.suspended_for IS NULL THEN coalesce(s.error, j.error) ELSE s.error END,
           progress = coalesce(s.progress, j.progress)
      FROM unnest(settlements) s
     WHERE j.id = ANY (ARRAY[s.id]) AND s.state = 'waiting' AND j.token = s.token AND j.stage || '' = 'claimed'
    RETURNING j.id, j.rate_key, j.order_key, CASE WHEN s.holds_rate THEN j.run_at END AS held_until,
              s.attempt IS NULL AND s.suspended_for IS NULL AS is_unstarted,
              s.gives_way AND j.debounce_until IS NOT NULL AND NOT j.is_workflow AS gives_way),
  -- An unused token is given back only in a slow rate, where using it late cannot cause a burst.
  rates AS (
    INSERT INTO durable_limit_events (rate_key, held_until)
    SELECT rate_key, held_until FROM put_back
     WHERE rate_key <> '' AND (held_until IS NOT NULL OR (is_unstarted AND (
             SELECT per >= 4000 FROM durable_limits WHERE kind = 'rate' AND name = durable_limit_name(rate_key)))))
  SELECT count(*), array_agg(id) FILTER (WHERE gives_way AND (
           SELECT true FROM durable_jobs WHERE order_key = p.order_key AND id <> p.id LIMIT 1))
    INTO total, outdated FROM put_back p;
  IF outdated IS NOT NULL THEN
    PERFORM durable_cancel_now(outdated);
    -- Its claim has decided that, and it has no next attempt.
    UPDATE durable_history h SET token = s.token, attempt = h.attempt - coalesce(s.spends_attempt, false)::int
      FROM unnest(settlements) s WHERE h.id = ANY (outdated) AND h.id = s.id AND s.gives_way;
  END IF;
  RETURN total;
END $$;

-- For a batch in which some claim was no longer held. It gives the claims that decide nothing.
CREATE FUNCTION durable_settle_late(settlements durable_settlement[]) RETURNS text[]
  LANGUAGE plpgsql AS $$
DECLARE
  stopped text[];
  children text[];
BEGIN
  WITH stopping AS (
    SELECT s.id, s.attempt FROM unnest(settlements) s
     WHERE (SELECT token FROM durable_jobs WHERE id = s.id AND stage || '' = 'stopping') = s.token),
  recorded AS (
    UPDATE durable_history h SET attempts = durable_append(h.attempts, s.attempt) FROM stopping s WHERE h.id = ANY (ARRAY[s.id]))
  SELECT array_agg(id) INTO stopped FROM stopping;
  PERFORM durable_stopped(stopped);

  -- A success still counts for a job that has become a dead letter elsewhere.
  WITH revived AS (
    UPDATE durable_history h
       SET state = 'completed', token = s.token, finished_at = now(), expires_at = now() + durable_millis(s.keep),
           attempts = durable_append(h.attempts, s.attempt), error = s.error, recovered = coalesce(s.recovered, false),
           progress = CASE WHEN s.keep > 0 THEN coalesce(s.progress, h.progress) END,
           result = CASE WHEN s.keep > 0 OR h.is_watched THEN s.result END, call = CASE WHEN s.keep > 0 THEN h.call END
      FROM unnest(settlements) s WHERE h.id = ANY (ARRAY[s.id]) AND s.state = 'completed' AND h.state || '' = 'dead'
       AND h.seq + 0 = s.seq
    RETURNING h.id, h.parent)
  SELECT array_agg(id) FILTER (WHERE parent IS NOT NULL) INTO children FROM revived;
  PERFORM durable_tell_parents(children);

  RETURN ARRAY(
    SELECT s.token || ' ' || s.id FROM unnest(settlements) s
     WHERE s.token IS DISTINCT FROM (SELECT token FROM durable_history WHERE id = s.id)
       AND s.token IS DISTINCT FROM (SELECT token FROM durable_jobs WHERE id = s.id AND stage || '' <> 'claimed'));
END $$;

-- Keys are locked before rows, here as everywhere, so the caller names those that it knows of.
CREATE FUNCTION durable_settle(ending json, waiting json, keys text[]) RETURNS text[] ${ENTRY_POINT} AS $$
DECLARE
  settlements durable_settlement[];
  others durable_settlement[];
  finished text[] := '{}';
  put_back integer := 0;
BEGIN
  IF keys <> '{}' THEN PERFORM durable_lock(keys); END IF;
  IF ending IS NOT NULL THEN
    settlements := ARRAY(SELECT s FROM json_populate_recordset(NULL::durable_settlement, ending) s);
    finished := durable_finish(settlements);
  END IF;
  IF waiting IS NOT NULL THEN
    others := ARRAY(SELECT s FROM json_populate_recordset(NULL::durable_settlement, waiting) s);
    put_back := durable_put_back(others);
  END IF;
  IF cardinality(finished) + put_back = coalesce(cardinality(settlements), 0) + coalesce(cardinality(others), 0) THEN
    RETURN '{}';
  END IF;
  RETURN durable_settle_late(settlements || others);
END $$;
`;
