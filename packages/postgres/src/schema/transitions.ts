// Format 3: what several of the functions share, above all how a job ends and what follows from it.

export const TRANSITIONS = `
CREATE FUNCTION durable_millis(amount float8) RETURNS interval LANGUAGE sql IMMUTABLE
  AS $$ SELECT amount * interval '1 millisecond' $$;

CREATE FUNCTION durable_in_millis(span interval) RETURNS float8 LANGUAGE sql IMMUTABLE
  AS $$ SELECT date_part('epoch', span) * 1000 $$;

CREATE FUNCTION durable_epoch(at timestamptz) RETURNS bigint LANGUAGE sql STABLE
  AS $$ SELECT floor(date_part('epoch', at) * 1000 + 0.0005)::bigint $$;

-- A job keeps its latest 20 attempts.
CREATE FUNCTION durable_append(attempts json[], attempt json) RETURNS json[] LANGUAGE sql IMMUTABLE
  AS $$ SELECT CASE WHEN attempt IS NULL THEN attempts
                    ELSE array_append(attempts[greatest(cardinality(attempts) - 18, 1):], attempt) END $$;

-- The jobs that the ids lead to, in the order in which rows are locked.
CREATE FUNCTION durable_resolve(ids text[]) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
  RETURN ARRAY(SELECT DISTINCT coalesce((SELECT job_id FROM durable_aliases WHERE id = given), given) COLLATE "C"
                 FROM unnest(ids) given ORDER BY 1);
END $$;

-- Whoever decides by a key takes its lock first, until the end of the statement. Keys share 64
-- locks, so that a batch of any size takes few. The application's transactions never take one.
CREATE FUNCTION durable_lock(keys text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_advisory_xact_lock('durable_jobs'::regclass::oid::int, n)
     FROM (SELECT DISTINCT hashtext(key COLLATE "C") & 63 AS n FROM unnest(keys) key
            WHERE key IS NOT NULL ORDER BY 1) locks;
END $$;

-- Notes a topic for the engine, which sends it to the other processes after the commit.
CREATE FUNCTION durable_tell(topic text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  news text := coalesce(current_setting('nestjs_async.news', true), '');
  item text := ',' || to_json(topic);
BEGIN
  IF strpos(news, item) = 0 THEN news := set_config('nestjs_async.news', news || item, true); END IF;
END $$;

-- Whichever statement makes a job ready or frees a place, the limits and the workers hear of it.
CREATE FUNCTION durable_job_changed() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  IF OLD.is_watched THEN PERFORM durable_tell('job ' || OLD.id); END IF;

  IF OLD.concurrency_key <> '' AND OLD.worker IS NOT NULL AND NEW.worker IS NULL THEN
    INSERT INTO durable_limit_events (concurrency_key) VALUES (OLD.concurrency_key);
    PERFORM durable_tell('kind ' || kind)
       FROM (SELECT OLD.kind UNION ALL SELECT kind FROM durable_gates WHERE key = 'c' || OLD.concurrency_key) waiting;
  END IF;

  IF NEW.stage = 'ready' THEN
    IF NEW.concurrency_key || NEW.rate_key <> '' THEN
      INSERT INTO durable_limit_events (kind, concurrency_key, rate_key, rank)
      VALUES (NEW.kind, NEW.concurrency_key, NEW.rate_key, NEW.rank);
    END IF;
    PERFORM durable_tell('kind ' || NEW.kind);
  ELSIF NEW.stage = 'delayed' AND NEW.run_at < now() + interval '1 second' THEN
    PERFORM durable_tell('soon');
  END IF;
  RETURN NULL;
END $$;

CREATE TRIGGER durable_job_updated AFTER UPDATE ON durable_jobs FOR EACH ROW
  WHEN (NEW.worker IS NULL OR OLD.is_watched) EXECUTE FUNCTION durable_job_changed();
CREATE TRIGGER durable_job_deleted AFTER DELETE ON durable_jobs FOR EACH ROW
  WHEN (OLD.concurrency_key <> '' OR OLD.is_watched) EXECUTE FUNCTION durable_job_changed();
-- Whatever session_replication_role the application has set.
ALTER TABLE durable_jobs ENABLE ALWAYS TRIGGER durable_job_updated, ENABLE ALWAYS TRIGGER durable_job_deleted;

-- Whether the job is cancelled and has not ended yet. A call with its dedupe key is stored, and waits for it.
CREATE FUNCTION durable_is_leaving(job_id text, stage text, inbox_version integer) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF stage = 'stopping' OR inbox_version = 0 THEN RETURN stage = 'stopping'; END IF;
  RETURN EXISTS (SELECT FROM durable_signals s WHERE s.job_id = durable_is_leaving.job_id AND dedupe = '#cancel');
END $$;

-- Lets those of the jobs go on that no other job holds up any more. The caller has their keys' locks.
CREATE FUNCTION durable_unblock(ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  UPDATE durable_jobs j SET stage = CASE WHEN j.run_at > now() THEN 'delayed' ELSE 'ready' END
   WHERE j.id = ANY (ids) AND j.stage = 'behind'
     AND (j.order_key IS NULL OR j.id = (
           SELECT id FROM durable_jobs WHERE order_key = j.order_key ORDER BY stage = 'behind', seq LIMIT 1))
     AND (j.dedupe_key IS NULL OR (
           SELECT true FROM durable_jobs
            WHERE dedupe_key = j.dedupe_key AND id <> j.id AND durable_is_leaving(id, stage, inbox_version) LIMIT 1) IS NULL);
END $$;

-- Jobs with these keys have left the table, so the next of each may go on.
CREATE FUNCTION durable_pass_on(order_keys text[], dedupe_keys text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF order_keys IS NULL AND dedupe_keys IS NULL THEN RETURN; END IF;
  PERFORM durable_lock(order_keys || dedupe_keys);
  PERFORM durable_unblock(ARRAY(
    SELECT (SELECT id FROM durable_jobs WHERE order_key = key ORDER BY stage = 'behind', seq LIMIT 1)
      FROM unnest(order_keys) key
    UNION ALL
    SELECT id FROM durable_jobs WHERE dedupe_key = ANY (dedupe_keys)));
END $$;

-- The inboxes of these workflows have changed. One that is suspended becomes due.
CREATE FUNCTION durable_wake(ids text[]) RETURNS TABLE (job_id text, version integer, age float8)
  LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
    UPDATE durable_jobs j
       SET inbox_version = j.inbox_version + 1, suspended_for = NULL,
           run_at = CASE WHEN j.suspended_for IS NULL THEN j.run_at ELSE least(j.run_at, now()) END,
           stage = CASE WHEN j.suspended_for IS NOT NULL AND j.stage = 'delayed' THEN 'ready' ELSE j.stage END
     WHERE j.id = ANY (ids) AND j.is_workflow AND j.stage <> 'stopping'
    RETURNING j.id, j.inbox_version, durable_in_millis(clock_timestamp() - j.created_at) + coalesce(j.skipped, 0);
  RETURN QUERY
    UPDATE durable_history h SET inbox_version = h.inbox_version + 1
     WHERE h.id = ANY (ids) AND h.is_workflow AND h.state || '' = 'dead'
    RETURNING h.id, h.inbox_version, durable_in_millis(clock_timestamp() - h.created_at) + coalesce(h.skipped, 0);
  PERFORM durable_tell('claims ' || j.worker) FROM durable_jobs j WHERE j.id = ANY (ids) AND j.stage = 'claimed';
END $$;

-- Records that these children have ended, and wakes each parent of which a whole group has.
CREATE FUNCTION durable_tell_parents(ids text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  parents text[];
  groups text[];
BEGIN
  IF ids IS NULL THEN RETURN; END IF;
  WITH ended AS (
    UPDATE durable_children c
       SET state = CASE WHEN h.state = 'completed' AND h.recovered THEN 'recovered'
                        ELSE coalesce(h.state, 'cancelled') END,
           result = CASE WHEN c.wants_outcome THEN h.result END,
           error = CASE WHEN c.wants_outcome THEN h.error END
      FROM unnest(ids) given
           LEFT JOIN LATERAL (SELECT * FROM durable_history WHERE id = given OFFSET 0) h ON true
     WHERE c.job_id = ANY (ARRAY[given]) AND (c.state || '' = 'unfinished' OR (c.state || '' = 'dead' AND h.state = 'completed'))
    RETURNING c.parent_id, c.group_name)
  SELECT array_agg(parent_id), array_agg(group_name) INTO parents, groups FROM (SELECT DISTINCT * FROM ended) e;

  -- Or the last two children, ending together, would each see the other as unfinished.
  PERFORM durable_lock(parents);
  parents := ARRAY(SELECT DISTINCT g.parent FROM unnest(parents, groups) g (parent, name)
                    WHERE (SELECT true FROM durable_children
                            WHERE parent_id || '' = g.parent AND group_name = g.name AND state = 'unfinished' LIMIT 1) IS NULL);
  IF parents <> '{}' THEN PERFORM durable_wake(parents); END IF;
END $$;

CREATE TYPE durable_settlement AS (
  id text COLLATE "C", seq bigint, token bigint, state text, keep float8, attempt json, error json, recovered boolean,
  progress json, result json, delay float8, spends_attempt boolean, resets_crashes boolean,
  holds_rate boolean, gives_way boolean, suspended_for text, until float8, seen integer);

-- Moves jobs to the history, and gives their ids. A success, and a settlement with no token, ends
-- its job whoever has it. If that is another claim, a row stays behind to hold the keys, and
-- the job is kept until durable_stopped.
CREATE FUNCTION durable_finish(settlements durable_settlement[]) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
  ids text[];
  order_keys text[];
  dedupe_keys text[];
  children text[];
  stopping durable_jobs[];
BEGIN
  WITH gone AS (
    DELETE FROM durable_jobs j USING unnest(settlements) s
     WHERE j.id = ANY (ARRAY[s.id]) AND s.state <> 'waiting' AND j.stage <> 'stopping'
       AND (s.token IS NULL OR (s.state = 'completed' AND j.seq = s.seq) OR (j.stage = 'claimed' AND j.token = s.token))
    RETURNING j.*, s.token AS s_token, s.state, s.attempt AS s_attempt, s.error AS s_error, s.recovered,
              s.progress AS s_progress, s.result, s.keep,
              CASE WHEN j.stage = 'claimed' AND j.token IS DISTINCT FROM s.token THEN j END AS still_claimed),
  kept AS (
    INSERT INTO durable_history
           (seq, kind, created_at, run_at, finished_at, expires_at, token, rank, attempt, inbox_version,
            recovered, is_watched, is_workflow, id, state, queue, name, concurrency_key, rate_key,
            dedupe_key, order_key, debounce_until, setup, classes, tags, scheduled_for, parent, skipped,
            attempts, error, progress, result, call)
    SELECT seq, kind, created_at, run_at, now(),
           CASE WHEN (still_claimed).id IS NULL THEN now() + durable_millis(keep) ELSE 'infinity' END,
           s_token, rank, attempt, inbox_version,
           coalesce(recovered, false), is_watched, is_workflow, id, state, queue, name, concurrency_key, rate_key,
           dedupe_key, order_key, debounce_until, setup, classes, tags, scheduled_for, parent, skipped,
           durable_append(attempts, s_attempt),
           CASE WHEN state = 'completed' THEN s_error ELSE coalesce(s_error, error) END,
           CASE WHEN keep = 0 THEN NULL ELSE coalesce(s_progress, progress) END,
           CASE WHEN keep = 0 AND NOT is_watched THEN NULL ELSE result END,
           CASE WHEN keep = 0 THEN NULL ELSE call END
      FROM gone
        ON CONFLICT (id) DO NOTHING)
  SELECT array_agg(id), array_agg(order_key) FILTER (WHERE order_key IS NOT NULL),
         -- A workflow with something in its inbox may have been leaving.
         array_agg(dedupe_key) FILTER (WHERE dedupe_key IS NOT NULL AND inbox_version > 0),
         array_agg(id) FILTER (WHERE parent IS NOT NULL),
         array_agg(still_claimed) FILTER (WHERE (still_claimed).id IS NOT NULL)
    INTO ids, order_keys, dedupe_keys, children, stopping FROM gone;

  IF stopping IS NOT NULL THEN
    INSERT INTO durable_jobs (seq, kind, created_at, run_at, rank, id, stage, worker, token,
                              concurrency_key, dedupe_key, order_key, queue, name, setup)
    OVERRIDING SYSTEM VALUE
    SELECT seq, kind, created_at, run_at, rank, id, 'stopping', worker, token,
           concurrency_key, dedupe_key, order_key, queue, name, setup FROM unnest(stopping);
    PERFORM durable_tell('claims ' || worker) FROM unnest(stopping);
  END IF;
  IF order_keys || dedupe_keys IS NOT NULL THEN PERFORM durable_pass_on(order_keys, dedupe_keys); END IF;
  IF children IS NOT NULL THEN PERFORM durable_tell_parents(children); END IF;
  RETURN coalesce(ids, '{}');
END $$;

-- For how long a queue keeps a job that has finished. One that nobody has declared keeps it a day.
CREATE FUNCTION durable_keep_finished(queue text) RETURNS float8 LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce((SELECT keep_finished FROM durable_queues WHERE name = queue COLLATE "default"), 86400000);
END $$;

-- Cancels the jobs, whether or not a worker has them.
CREATE FUNCTION durable_cancel_now(ids text[]) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
  RETURN durable_finish(ARRAY(
    SELECT json_populate_record(NULL::durable_settlement, json_build_object(
             'id', j.id, 'state', 'cancelled', 'keep', durable_keep_finished(j.queue)))
      FROM durable_jobs j WHERE j.id = ANY (ids) ORDER BY j.id));
END $$;

-- The bodies of these jobs have stopped, or their worker is gone.
CREATE FUNCTION durable_stopped(ids text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  order_keys text[];
  dedupe_keys text[];
BEGIN
  WITH gone AS (DELETE FROM durable_jobs WHERE id = ANY (ids) AND stage || '' = 'stopping' RETURNING id, order_key, dedupe_key),
  expiring AS (
    UPDATE durable_history SET expires_at = now() + durable_millis(durable_keep_finished(queue))
     WHERE id = ANY (ARRAY(SELECT id FROM gone)))
  SELECT array_agg(order_key), array_agg(dedupe_key) INTO order_keys, dedupe_keys FROM gone;
  PERFORM durable_pass_on(order_keys, dedupe_keys);
END $$;

-- Removes what belongs to jobs that have been deleted.
CREATE FUNCTION durable_forget(ids text[], workflows text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM durable_aliases WHERE job_id = ANY (ids);
  IF workflows IS NULL THEN RETURN; END IF;
  DELETE FROM durable_entries WHERE job_id = ANY (workflows);
  DELETE FROM durable_signals WHERE job_id = ANY (workflows);
  DELETE FROM durable_children WHERE parent_id = ANY (workflows);
END $$;

CREATE FUNCTION durable_delete_history(ids text[]) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
  workflows text[];
BEGIN
  WITH gone AS (DELETE FROM durable_history WHERE id = ANY (ids) RETURNING id, is_workflow)
  SELECT array_agg(id), array_agg(id) FILTER (WHERE is_workflow) INTO ids, workflows FROM gone;
  IF ids IS NULL THEN RETURN 0; END IF;
  PERFORM durable_forget(ids, workflows);
  RETURN cardinality(ids);
END $$;
`;
