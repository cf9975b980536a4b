// Format 3: how the rows of the inbox take effect, after their transaction has committed.

import { ENTRY_POINT } from './function.js';

export const INBOX = `
-- These ids, and the dedupe or debounce keys of their jobs, since a call with such a key concerns its job.
CREATE FUNCTION durable_with_keys(ids text[]) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
  RETURN ids || ARRAY(
    SELECT coalesce(dedupe_key, order_key)
      FROM (SELECT dedupe_key, order_key, debounce_until FROM durable_jobs WHERE id = ANY (durable_resolve(ids))
            UNION ALL
            SELECT dedupe_key, order_key, debounce_until FROM durable_history WHERE id = ANY (ids)) jobs
     WHERE num_nonnulls(dedupe_key, debounce_until) > 0);
END $$;

-- Whether a committed row must take effect before a call about these keys, or a filter with these labels.
CREATE FUNCTION durable_is_pending(about text[], wanted_labels text[]) RETURNS boolean ${ENTRY_POINT} AS $$
BEGIN
  IF (SELECT seq FROM durable_inbox ORDER BY seq LIMIT 1) IS NULL THEN RETURN false; END IF;
  about := durable_with_keys(about);
  RETURN (SELECT seq FROM durable_inbox
           WHERE not_before <= now() AND (control IS NOT NULL OR keys && about OR labels && wanted_labels)
           ORDER BY seq LIMIT 1) IS NOT NULL;
END $$;

-- Gives false for a signal that no workflow has got.
CREATE FUNCTION durable_apply(control json) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  given record;
BEGIN
  SELECT * INTO given FROM json_to_record(control) c (control text, ids text[], signal json, change json);
  CASE given.control
    WHEN 'cancel' THEN PERFORM durable_cancel(given.ids, control);
    WHEN 'promote' THEN PERFORM durable_promote(given.ids, control);
    WHEN 'retry' THEN PERFORM durable_retry(given.ids, control);
    WHEN 'delete' THEN PERFORM durable_delete(given.ids, control);
    WHEN 'schedule' THEN PERFORM durable_change_schedule(given.change);
    WHEN 'signal' THEN RETURN durable_signal(given.ids, given.signal) > 0;
  END CASE;
  RETURN true;
END $$;

-- What is left to relay, and a command that was refused or, if it is a signal, that nobody got.
-- For taken_ids, see durable_taken_ids. ahead is the seq of a row that has to be relayed first.
CREATE FUNCTION durable_relayed(command json, refusal text, taken_ids json, ahead bigint) RETURNS json
  LANGUAGE plpgsql AS $$
BEGIN
  RETURN json_build_object(
    'oldest', (SELECT seq FROM durable_inbox WHERE not_before <= now() ORDER BY seq LIMIT 1),
    'newest', (SELECT seq FROM durable_inbox WHERE not_before <= now() ORDER BY seq DESC LIMIT 1),
    'command', command, 'refusal', refusal, 'taken', taken_ids, 'ahead', ahead);
END $$;

-- Applies and deletes the oldest rows: one control, or the jobs up to the next. Relays take turns
-- by locking those rows. No cursor is kept, because a lower seq can commit later.
--
-- It starts at since, or with NULL at the oldest control if there is one. So a transaction does not wait
-- behind the thousands of jobs of another. It never passes a control, or a row with the same id or key.
CREATE FUNCTION durable_relay(since bigint, most integer) RETURNS json ${ENTRY_POINT} AS $$
DECLARE
  taken durable_inbox[];
  head durable_inbox;
  is_undelivered boolean := false;
  refusal text;
  given durable_new_job[];
  leads jsonb;
  taken_ids json;
  about text[];
  in_the_way bigint;
BEGIN
  since := coalesce(since, (SELECT seq FROM durable_inbox WHERE control IS NOT NULL AND not_before <= now() ORDER BY seq LIMIT 1), 0);
  taken := ARRAY(
    SELECT item FROM (
      SELECT item, row_number() OVER earlier AS n, count((item).control) OVER earlier AS controls,
             sum(pg_column_size((item).new_job)) OVER earlier AS bytes
        FROM (SELECT i AS item, seq FROM durable_inbox i WHERE seq >= since AND not_before <= now()
               ORDER BY seq LIMIT most FOR UPDATE) oldest
      WINDOW earlier AS (ORDER BY seq)) sized
     WHERE n = 1 OR (controls = 0 AND bytes < 2000000) ORDER BY n);
  head := taken[1];
  IF head.seq IS NULL THEN RETURN durable_relayed(NULL, NULL, NULL, NULL); END IF;
  IF since > 0 AND (SELECT seq FROM durable_inbox ORDER BY seq LIMIT 1) < since THEN
    about := CASE WHEN head.control IS NULL THEN ARRAY(SELECT unnest(t.keys) FROM unnest(taken) t)
                  ELSE durable_with_keys(ARRAY(SELECT json_array_elements_text(head.control->'ids'))) END;
    in_the_way := (
      SELECT seq FROM durable_inbox
       WHERE seq < since AND not_before <= now()
         AND (control IS NOT NULL OR EXISTS (SELECT FROM unnest(keys) key WHERE (key IN (SELECT unnest(about))) IS TRUE))
       ORDER BY seq LIMIT 1);
    -- Locking that earlier row now could deadlock with another relay, so the next call takes it.
    IF in_the_way IS NOT NULL THEN RETURN durable_relayed(NULL, NULL, NULL, in_the_way); END IF;
  END IF;

  BEGIN
    IF head.control IS NOT NULL THEN
      is_undelivered := NOT durable_apply(head.control);
    ELSE
      given := ARRAY(
        SELECT json_populate_record(
                 json_populate_record(NULL::durable_new_job, json_build_object('written_at', written_at)), new_job)
          FROM unnest(taken));
      leads := durable_add_keyed(given);
      taken_ids := durable_taken_ids(given, leads);
      PERFORM durable_tell(topic) FROM (
        SELECT DISTINCT CASE WHEN j.stage = 'ready' THEN 'kind ' || j.kind
                             WHEN j.stage = 'delayed' AND j.run_at < now() + interval '1 second' THEN 'soon' END AS topic
          FROM durable_jobs j WHERE j.id = ANY (ARRAY(SELECT keys[1] FROM unnest(taken)))) t
       WHERE topic IS NOT NULL;
    END IF;
    DELETE FROM durable_inbox WHERE seq = ANY (ARRAY(SELECT seq FROM unnest(taken)));
  EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded OR raise_exception THEN
    IF cardinality(taken) > 1 THEN RETURN durable_relay(since, 1); END IF;
    -- Waiting as long again as it has so far doubles the pause each time.
    UPDATE durable_inbox
       SET not_before = now() + least(greatest(now() - written_at, interval '1 second'), interval '1 minute')
     WHERE seq = head.seq;
    IF head.not_before = '-infinity' THEN refusal := SQLERRM; END IF;
  END;

  -- The jobs that follow a control are likely to be of its transaction.
  RETURN durable_relayed(CASE WHEN refusal IS NOT NULL OR is_undelivered THEN coalesce(head.control, head.new_job) END,
                         refusal, taken_ids, CASE WHEN head.control IS NOT NULL THEN head.seq + 1 END);
END $$;
`;
