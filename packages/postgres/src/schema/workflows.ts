// Format 3: the entries and the inbox of a workflow.

import { ENTRY_POINT } from './function.js';

export const WORKFLOWS = `
-- Each entry names its writer. Only those of the given writers are stored, for the job at the same place in ids.
CREATE FUNCTION durable_write_entries(entries json, writers text[], ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  WITH given AS MATERIALIZED (
    SELECT ids[array_position(writers, writer)] AS id, key, data
      FROM json_to_recordset(entries) e (writer text, key text, data text) WHERE writer = ANY (writers)),
  deleted AS (
    DELETE FROM durable_entries e USING given g WHERE g.data IS NULL AND e.job_id = ANY (ARRAY[g.id]) AND e.key = ANY (ARRAY[g.key]))
  INSERT INTO durable_entries (job_id, key, data) SELECT * FROM given WHERE data IS NOT NULL
      ON CONFLICT (job_id, key) DO UPDATE SET data = excluded.data;
END $$;

-- Gives the age of each workflow whose claim is held. The row's lock is the fence: the job cannot
-- go to another worker before these entries have committed.
CREATE FUNCTION durable_checkpoint(claims json, entries json) RETURNS json ${ENTRY_POINT} AS $$
DECLARE
  held record;
BEGIN
  SELECT array_agg(j.id) AS ids, array_agg(c.token || ' ' || j.id) AS writers,
         array_agg(j.id) FILTER (WHERE j.started_at IS NULL OR j.crashes > 0 OR NOT j.is_workflow) AS stale,
         json_object_agg(c.token || ' ' || j.id,
                         durable_in_millis(clock_timestamp() - j.created_at) + coalesce(j.skipped, 0)) AS ages
    INTO held
    FROM json_to_recordset(claims) c (id text, token bigint),
         LATERAL (SELECT id, started_at, crashes, created_at, skipped, is_workflow FROM durable_jobs
                   WHERE id = c.id AND token = c.token AND stage || '' = 'claimed' FOR NO KEY UPDATE) j;
  IF held.stale IS NOT NULL THEN
    UPDATE durable_jobs SET started_at = coalesce(started_at, now()), crashes = 0, lone_crashes = 0, is_workflow = true
     WHERE id = ANY (held.stale);
  END IF;
  PERFORM durable_write_entries(entries, held.writers, held.ids);
  RETURN held.ages;
END $$;

-- Adds a signal to the inboxes that do not have it yet, and gives their number.
CREATE FUNCTION durable_deliver(ids text[], signal_key text, signal_value json, signal_dedupe text) RETURNS integer
  LANGUAGE plpgsql AS $$
DECLARE
  total integer;
BEGIN
  IF ids = '{}' THEN RETURN 0; END IF;
  PERFORM durable_lock(ids);
  ids := ARRAY(SELECT id FROM unnest(ids) id
                WHERE (SELECT true FROM durable_signals WHERE job_id = id AND dedupe = signal_dedupe) IS NULL);
  INSERT INTO durable_signals SELECT job_id, signal_dedupe, version, age, signal_key, signal_value FROM durable_wake(ids);
  GET DIAGNOSTICS total = ROW_COUNT;
  RETURN total;
END $$;

CREATE FUNCTION durable_signal(ids text[], signal json) RETURNS integer ${ENTRY_POINT} AS $$
BEGIN
  ids := durable_resolve(ids);
  PERFORM durable_deliver(ids, signal->>'key', signal->'value', signal->>'dedupe');
  RETURN (SELECT count(*) FROM durable_signals WHERE job_id = ANY (ids) AND dedupe = signal->>'dedupe');
END $$;

-- With no name, those of all the parent's groups.
CREATE FUNCTION durable_child_counts(parent text, name text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT jsonb_build_object('total', count(*),
                   'completed', count(*) FILTER (WHERE state = 'completed'),
                   'recovered', count(*) FILTER (WHERE state = 'recovered'),
                   'dead', count(*) FILTER (WHERE state = 'dead'),
                   'cancelled', count(*) FILTER (WHERE state = 'cancelled'))
            FROM (SELECT state FROM durable_children WHERE name IS NULL AND parent_id = parent
                  UNION ALL
                  SELECT state FROM durable_children WHERE parent_id || '' = parent AND group_name = name) c);
END $$;

-- STABLE, so that the version, the signals and the counts come from one snapshot.
CREATE FUNCTION durable_inboxes(requests json) RETURNS json STABLE ${ENTRY_POINT} AS $$
BEGIN
  RETURN json_build_object('isPending', durable_is_pending('{}', NULL), 'inboxes', ARRAY(
    SELECT (SELECT json_strip_nulls(json_build_object(
              'version', j.inbox_version,
              'age', durable_in_millis(now() - j.created_at) + coalesce(j.skipped, 0),
              'signals', ARRAY(SELECT json_build_object('key', key, 'value', value, 'dedupe', dedupe, 'position', position, 'at', at)
                                 FROM durable_signals WHERE job_id = r.id AND position > r.after ORDER BY position),
              'groups', ARRAY(
                SELECT counts || coalesce((
                         SELECT jsonb_build_object('result', result, 'error', error) FROM durable_children
                          WHERE (counts->>'total')::int = 1 AND parent_id || '' = r.id AND group_name = g LIMIT 1), '{}')
                  FROM unnest(r.groups) g, durable_child_counts(r.id, g) counts)))
              FROM (SELECT inbox_version, created_at, skipped FROM durable_history WHERE id = r.id
                    UNION ALL
                    SELECT inbox_version, created_at, skipped FROM durable_jobs WHERE id = r.id LIMIT 1) j)
      FROM json_to_recordset(requests) r (id text, after integer, groups text[])));
END $$;
`;
