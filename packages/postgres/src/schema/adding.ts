// Format 3: how new jobs are stored, from a call and from the application's transaction.

import { ENTRY_POINT } from './function.js';

export const ADDING = `
CREATE TYPE durable_new_job AS (
  id text COLLATE "C", kind bigint, queue text, name text, setup text, classes text[], call json,
  priority integer, tags text[], delay float8, run_at float8, scheduled_for float8,
  dedupe_key text COLLATE "C", order_key text COLLATE "C", is_debounced boolean, max_wait float8,
  concurrency_key text COLLATE "C", rate_key text COLLATE "C", caller text COLLATE "C",
  parent text COLLATE "C", parent_group text, wants_outcome boolean, former_names text[], is_chosen_id boolean,
  is_announced boolean, is_watched boolean, is_workflow boolean,
  -- Of a job that has waited in the inbox. Its delay counts from here.
  written_at timestamptz);

CREATE FUNCTION durable_due_at(delay float8, run_at float8, written_at timestamptz) RETURNS timestamptz
  LANGUAGE sql STABLE AS $$
  SELECT greatest(statement_timestamp(), to_timestamp(run_at / 1000),
                  coalesce(written_at, statement_timestamp()) + durable_millis(delay)) $$;

-- Stores the jobs whose ids are not known. It reads durable_jobs only for a job with a key, so
-- serializable transactions that store jobs with none cannot conflict.
CREATE FUNCTION durable_insert(jobs durable_new_job[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  WITH inserted AS (
    INSERT INTO durable_jobs
           (id, kind, queue, name, setup, classes, call, rank, tags, created_at, run_at, scheduled_for,
            dedupe_key, order_key, debounce_until, concurrency_key, rate_key, parent, is_watched,
            is_workflow, stage)
    SELECT id, kind, queue, name, coalesce(setup, ''), classes, call, -coalesce(priority, 0), tags,
           coalesce(written_at, statement_timestamp()), due_at, scheduled_for, dedupe_key, order_key,
           CASE WHEN is_debounced THEN coalesce(statement_timestamp() + durable_millis(max_wait), 'infinity') END,
           coalesce(concurrency_key, ''), coalesce(rate_key, ''), parent,
           coalesce(is_watched OR wants_outcome, false), coalesce(is_workflow, false),
           CASE WHEN order_key IS NOT NULL THEN 'behind'
                WHEN dedupe_key IS NOT NULL
                 AND (SELECT true FROM durable_jobs WHERE dedupe_key = g.dedupe_key LIMIT 1) THEN 'behind'
                WHEN due_at > statement_timestamp() THEN 'delayed' ELSE 'ready' END
      FROM unnest(jobs) g,
           least(durable_due_at(g.delay, g.run_at, g.written_at), statement_timestamp() + durable_millis(g.max_wait)) due_at
     WHERE (SELECT true FROM durable_history WHERE id = g.id) IS NULL
        ON CONFLICT (id) DO NOTHING
    RETURNING seq, kind, concurrency_key, rate_key, rank, stage)
  INSERT INTO durable_limit_events (kind, concurrency_key, rate_key, rank)
  SELECT kind, concurrency_key, rate_key, rank FROM inserted
   WHERE stage = 'ready' AND concurrency_key || rate_key <> '' GROUP BY 1, 2, 3, 4 ORDER BY min(seq);
END $$;

-- The debounced jobs that new calls of these keys can take over. One that has made an attempt is
-- cancelled instead, because its id may have served as an idempotency key for the old arguments.
CREATE FUNCTION durable_debounced(keys text[]) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  waiting jsonb;
  attempted text[];
BEGIN
  SELECT jsonb_object_agg(order_key, id) FILTER (WHERE NOT has_run),
         array_agg(id) FILTER (WHERE has_run AND NOT is_workflow)
    INTO waiting, attempted
    FROM (SELECT id, order_key, is_workflow, attempts IS NOT NULL OR has_lapsed
                   OR (is_workflow AND (SELECT true FROM durable_entries WHERE job_id = j.id LIMIT 1) IS NOT NULL) AS has_run
            FROM durable_jobs j
           WHERE id = ANY (ARRAY(
                   SELECT (SELECT id FROM durable_jobs WHERE order_key = key
                            ORDER BY stage = 'behind' DESC, seq DESC LIMIT 1) FROM unnest(keys) key))
             AND stage NOT IN ('claimed', 'stopping')
           ORDER BY id FOR UPDATE) latest;
  IF attempted IS NOT NULL THEN PERFORM durable_cancel_now(attempted); END IF;
  RETURN waiting;
END $$;

-- For calls with a parent or a watcher, whichever jobs do their work.
CREATE FUNCTION durable_link(given durable_new_job[], leads jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  linked text[];
  taken json;
BEGIN
  -- A call that is refused for its id has nothing to do with the job that has that id.
  IF EXISTS (SELECT FROM unnest(given) WHERE is_chosen_id AND parent IS NOT NULL) THEN
    taken := durable_taken_ids(given, leads);
    given := ARRAY(SELECT g FROM unnest(given) g WHERE NOT EXISTS (
      SELECT FROM json_to_recordset(taken) t (id text, name text, holder text, tenant text)
       WHERE g.parent IS NOT NULL AND t.id = g.id AND t.name = g.name
         AND CASE WHEN t.tenant IS NULL THEN t.holder <> ALL (coalesce(g.former_names, '{}')) ELSE t.tenant = ANY (g.tags) END));
  END IF;

  -- It waits for a job that is ending, which the next statement then finds in the history.
  UPDATE durable_jobs j SET parent = coalesce(j.parent, g.parent), is_watched = j.is_watched OR g.is_watched
    FROM (SELECT coalesce(leads->>id, id) AS id, min(parent) AS parent,
                 coalesce(bool_or(is_watched OR wants_outcome), false) AS is_watched
            FROM unnest(given) GROUP BY 1 ORDER BY 1) g
   WHERE j.id = ANY (ARRAY[g.id]) AND ((j.parent IS NULL AND g.parent IS NOT NULL) OR (g.is_watched AND NOT j.is_watched));

  WITH added AS (
    INSERT INTO durable_children (parent_id, call_id, job_id, group_name, wants_outcome)
    SELECT parent, id, coalesce(leads->>id, id), parent_group, coalesce(wants_outcome, false)
      FROM unnest(given) g
     WHERE parent IS NOT NULL AND coalesce((SELECT true FROM durable_jobs WHERE id = g.parent),
                                           (SELECT true FROM durable_history WHERE id = g.parent))
        ON CONFLICT DO NOTHING
    RETURNING job_id)
  SELECT array_agg(DISTINCT job_id) INTO linked FROM added a
   WHERE (SELECT stage FROM durable_jobs WHERE id = a.job_id AND stage <> 'stopping') IS NULL;
  PERFORM durable_tell_parents(linked);
END $$;

-- Stores jobs in their order, and drops or merges those whose key another job holds. It gives the
-- ids that lead to other jobs, each with that job's.
CREATE FUNCTION durable_add_keyed(given durable_new_job[]) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  has record;
  fresh durable_new_job[];
  kept durable_new_job[];
  debounced jsonb;
  -- The keys that pass to a follow-up, each with the job that had it.
  passed jsonb;
  known jsonb;
  leads jsonb;
BEGIN
  SELECT array_agg(dedupe_key) || array_agg(order_key) || array_agg(id) FILTER (WHERE is_chosen_id) AS keys,
         array_agg(id) FILTER (WHERE is_chosen_id) AS chosen_ids,
         array_agg(DISTINCT order_key) FILTER (WHERE order_key IS NOT NULL) AS order_keys,
         bool_or(caller IS NOT NULL AND dedupe_key IS NOT NULL) AS follow_ups,
         bool_or(is_debounced) AS debounce, bool_or(parent IS NOT NULL OR is_watched) AS links
    INTO has FROM unnest(given);
  PERFORM durable_lock(has.keys);
  IF has.chosen_ids IS NOT NULL THEN
    PERFORM durable_delete_history(ARRAY(
      SELECT id FROM durable_history
       WHERE id = ANY (durable_resolve(has.chosen_ids)) AND coalesce(expires_at, 'infinity') <= now()));
  END IF;

  SELECT array_agg(job ORDER BY n) FILTER (WHERE stored IS NULL AND is_first),
         jsonb_object_agg((job).id, stored) FILTER (WHERE stored <> (job).id)
    INTO fresh, known
    FROM (SELECT job, n, n = min(n) OVER (PARTITION BY (job).id) AS is_first,
                 coalesce((SELECT id FROM durable_jobs WHERE id = (job).id),
                          (SELECT id FROM durable_history WHERE id = (job).id),
                          (SELECT job_id FROM durable_aliases WHERE id = (job).id),
                          (SELECT job_id FROM durable_children WHERE parent_id = (job).parent AND call_id = (job).id)) AS stored
            FROM (SELECT g AS job, row_number() OVER () AS n FROM unnest(given) g) numbered) looked_up;

  IF has.follow_ups THEN
    WITH freed AS (
      UPDATE durable_jobs j SET dedupe_key = NULL FROM unnest(fresh) g
       WHERE j.id = ANY (ARRAY[g.caller]) AND coalesce(j.dedupe_key, '') = g.dedupe_key
         AND NOT durable_is_leaving(j.id, j.stage, j.inbox_version)
      RETURNING g.dedupe_key, j.id)
    SELECT jsonb_object_agg(dedupe_key, id) INTO passed FROM freed;
  END IF;
  IF has.debounce THEN
    debounced := durable_debounced(ARRAY(SELECT DISTINCT order_key FROM unnest(fresh) WHERE is_debounced));
  END IF;

  -- A key leads to the stored job that holds it, or else to the first of these calls that has it.
  SELECT array_agg(job ORDER BY n) FILTER (WHERE holder = (job).id),
         jsonb_object_agg((job).id, holder) FILTER (WHERE holder <> (job).id)
    INTO kept, leads
    FROM (SELECT job, n, CASE WHEN key IS NULL THEN (job).id ELSE coalesce(
                   (SELECT id FROM durable_jobs
                     WHERE dedupe_key = (job).dedupe_key AND NOT durable_is_leaving(id, stage, inbox_version) LIMIT 1),
                   debounced->>key,
                   CASE WHEN bool_or((job).caller = passed->>key) OVER (PARTITION BY key ORDER BY n) IS NOT TRUE
                        THEN passed->>key END,
                   first_value((job).id) OVER (PARTITION BY key ORDER BY ((job).caller = passed->>key) IS NOT TRUE, n))
                 END AS holder
            FROM (SELECT g AS job, row_number() OVER () AS n,
                         CASE WHEN g.is_debounced THEN g.order_key ELSE g.dedupe_key END AS key
                    FROM unnest(fresh) g) numbered) decided;
  IF kept IS NOT NULL THEN PERFORM durable_insert(kept); END IF;

  IF leads IS NOT NULL THEN
    INSERT INTO durable_aliases
    SELECT id, leads->>id FROM unnest(fresh) WHERE leads ? id AND (is_announced OR is_chosen_id);
  END IF;
  IF leads IS NOT NULL AND has.debounce THEN
    UPDATE durable_jobs j
       SET kind = g.kind, queue = g.queue, name = g.name, setup = coalesce(g.setup, ''), classes = g.classes,
           call = g.call, tags = g.tags, rank = -coalesce(g.priority, 0),
           concurrency_key = coalesce(g.concurrency_key, ''), rate_key = coalesce(g.rate_key, ''),
           run_at = least(g.due_at, j.debounce_until),
           stage = CASE WHEN j.stage = 'behind' THEN 'behind'
                        WHEN least(g.due_at, j.debounce_until) > statement_timestamp() THEN 'delayed' ELSE 'ready' END
      FROM (SELECT DISTINCT ON (order_key) *, durable_due_at(delay, run_at, written_at) AS due_at
              FROM unnest(fresh) WITH ORDINALITY WHERE is_debounced ORDER BY order_key, ordinality DESC) g
     WHERE j.id = ANY (ARRAY[leads->>g.id]);
  END IF;
  PERFORM durable_pass_on(has.order_keys, NULL);

  leads := coalesce(known, '{}') || coalesce(leads, '{}');
  IF has.links THEN PERFORM durable_link(given, leads); END IF;
  RETURN leads;
END $$;

CREATE FUNCTION durable_tenant_tag(tags text[]) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT tag FROM unnest(tags) WITH ORDINALITY t (tag, n) WHERE starts_with(tag, 'tenant:') ORDER BY n DESC LIMIT 1 $$;

-- The calls whose chosen id leads to a job with another name or tenant, or NULL. A job that has the
-- call's own dedupe or debounce key is of the same method, in another release.
CREATE FUNCTION durable_taken_ids(given durable_new_job[], leads jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
  RETURN (
    SELECT json_agg(json_build_object('id', g.id, 'name', g.name, 'call', g.call, 'holder', h.name, 'tenant', tenant))
      FROM (SELECT *, coalesce(leads->>id, id) AS job_id FROM unnest(given) WHERE is_chosen_id) g,
           LATERAL (SELECT name, dedupe_key, order_key, tags FROM durable_jobs WHERE id = g.job_id
                    UNION ALL
                    SELECT name, dedupe_key, order_key, tags FROM durable_history WHERE id = g.job_id LIMIT 1) h,
           LATERAL (SELECT CASE WHEN own <> theirs THEN own END AS tenant
                      FROM durable_tenant_tag(g.tags) own, durable_tenant_tag(h.tags) theirs) t
     WHERE (h.name <> g.name OR tenant IS NOT NULL)
       AND (h.dedupe_key = g.dedupe_key OR (g.is_debounced AND h.order_key = g.order_key)) IS NOT TRUE);
END $$;

-- For jobs with no key, no parent and no id of the caller's choice. It takes no lock.
CREATE FUNCTION durable_add_plain(jobs json) RETURNS void ${ENTRY_POINT} AS $$
BEGIN
  PERFORM durable_insert(ARRAY(SELECT j FROM json_populate_recordset(NULL::durable_new_job, jobs) j));
END $$;

-- Gives NULL, and stores nothing, if the inbox has to be relayed first.
CREATE FUNCTION durable_add(jobs json, after_keys text[]) RETURNS json ${ENTRY_POINT} AS $$
DECLARE
  given durable_new_job[];
  leads jsonb;
BEGIN
  IF after_keys IS NOT NULL AND durable_is_pending(after_keys, NULL) THEN RETURN NULL; END IF;
  given := ARRAY(SELECT j FROM json_populate_recordset(NULL::durable_new_job, jobs) j);
  leads := durable_add_keyed(given);
  RETURN json_build_object('leads', leads, 'taken', durable_taken_ids(given, leads));
END $$;

-- Runs in the application's transaction. It gives the first seq that it has put in the inbox, or 0.
CREATE FUNCTION durable_store(plain json, others json) RETURNS bigint ${ENTRY_POINT} AS $$
DECLARE
  first_seq bigint := 0;
BEGIN
  IF plain IS NOT NULL THEN PERFORM durable_add_plain(plain); END IF;
  IF others IS NOT NULL THEN
    WITH written AS (
      INSERT INTO durable_inbox (new_job, control, keys, labels)
      SELECT * FROM json_to_recordset(others) o (new_job json, control json, keys text[], labels text[])
      RETURNING seq)
    SELECT min(seq) INTO first_seq FROM written;
  END IF;
  RETURN first_seq;
END $$;
`;
