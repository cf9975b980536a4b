-- A dump of format 3, dated back so that its jobs are due. Never regenerate it.
SET check_function_bodies = false;
CREATE SCHEMA nestjs_async;
CREATE TYPE nestjs_async.durable_new_job AS (
	id text COLLATE pg_catalog."C",
	kind bigint,
	queue text,
	name text,
	setup text,
	classes text[],
	call json,
	priority integer,
	tags text[],
	delay double precision,
	run_at double precision,
	scheduled_for double precision,
	dedupe_key text COLLATE pg_catalog."C",
	order_key text COLLATE pg_catalog."C",
	is_debounced boolean,
	max_wait double precision,
	concurrency_key text COLLATE pg_catalog."C",
	rate_key text COLLATE pg_catalog."C",
	caller text COLLATE pg_catalog."C",
	parent text COLLATE pg_catalog."C",
	parent_group text,
	wants_outcome boolean,
	former_names text[],
	is_chosen_id boolean,
	is_announced boolean,
	is_watched boolean,
	is_workflow boolean,
	written_at timestamp with time zone
);
CREATE TYPE nestjs_async.durable_pick AS (
	row_id tid,
	rank integer,
	run_at timestamp with time zone,
	seq bigint
);
CREATE TYPE nestjs_async.durable_settlement AS (
	id text COLLATE pg_catalog."C",
	seq bigint,
	token bigint,
	state text,
	keep double precision,
	attempt json,
	error json,
	recovered boolean,
	progress json,
	result json,
	delay double precision,
	spends_attempt boolean,
	resets_crashes boolean,
	holds_rate boolean,
	gives_way boolean,
	suspended_for text,
	until double precision,
	seen integer
);
CREATE TYPE nestjs_async.durable_terms AS (
	states text[],
	"finishedBefore" double precision,
	tags text[],
	suspension json
);
CREATE TYPE nestjs_async.durable_visit AS (
	row_id tid,
	kind bigint,
	concurrency_key text COLLATE pg_catalog."C",
	rate_key text COLLATE pg_catalog."C",
	rank integer,
	turn bigint,
	places integer,
	tokens integer,
	gate text COLLATE pg_catalog."C",
	opens_at timestamp with time zone
);
CREATE FUNCTION nestjs_async.durable_add(jobs json, after_keys text[]) RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
  given durable_new_job[];
  leads jsonb;
BEGIN
  IF after_keys IS NOT NULL AND durable_is_pending(after_keys, NULL) THEN RETURN NULL; END IF;
  given := ARRAY(SELECT j FROM json_populate_recordset(NULL::durable_new_job, jobs) j);
  leads := durable_add_keyed(given);
  RETURN json_build_object('leads', leads, 'taken', durable_taken_ids(given, leads));
END $$;
CREATE FUNCTION nestjs_async.durable_add_keyed(given nestjs_async.durable_new_job[]) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_add_plain(jobs json) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
  PERFORM durable_insert(ARRAY(SELECT j FROM json_populate_recordset(NULL::durable_new_job, jobs) j));
END $$;
CREATE FUNCTION nestjs_async.durable_append(attempts json[], attempt json) RETURNS json[]
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT CASE WHEN attempt IS NULL THEN attempts
                    ELSE array_append(attempts[greatest(cardinality(attempts) - 18, 1):], attempt) END $$;
CREATE FUNCTION nestjs_async.durable_apply(control json) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_calls(ids text[], needed integer, most integer) RETURNS SETOF json
    LANGUAGE plpgsql STABLE
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_cancel(ids text[], terms json) RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_cancel_now(ids text[]) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
BEGIN
  RETURN durable_finish(ARRAY(
    SELECT json_populate_record(NULL::durable_settlement, json_build_object(
             'id', j.id, 'state', 'cancelled', 'keep', durable_keep_finished(j.queue)))
      FROM durable_jobs j WHERE j.id = ANY (ids) ORDER BY j.id));
END $$;
CREATE FUNCTION nestjs_async.durable_change_schedule(change json) RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_checkpoint(claims json, entries json) RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_child_counts(parent text, name text) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    AS $$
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
CREATE FUNCTION nestjs_async.durable_claim(worker_id text, claim_token bigint, queue_name text, kinds bigint[], wanted integer, free_slots integer, has_relayed boolean) RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_claim_limited(kinds bigint[], wanted integer, free_slots integer, plain nestjs_async.durable_pick[], worker_id text, claim_token bigint, OUT parts json[], OUT taken integer, OUT started integer, OUT has_more boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_counts() RETURNS json
    LANGUAGE plpgsql STABLE
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_debounced(keys text[]) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_declare(queues json, limits json, is_tentative boolean) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_delete(ids text[], terms json) RETURNS integer
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_delete_history(ids text[]) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
  workflows text[];
BEGIN
  WITH gone AS (DELETE FROM durable_history WHERE id = ANY (ids) RETURNING id, is_workflow)
  SELECT array_agg(id), array_agg(id) FILTER (WHERE is_workflow) INTO ids, workflows FROM gone;
  IF ids IS NULL THEN RETURN 0; END IF;
  PERFORM durable_forget(ids, workflows);
  RETURN cardinality(ids);
END $$;
CREATE FUNCTION nestjs_async.durable_deliver(ids text[], signal_key text, signal_value json, signal_dedupe text) RETURNS integer
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_due_at(delay double precision, run_at double precision, written_at timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$
  SELECT greatest(statement_timestamp(), to_timestamp(run_at / 1000),
                  coalesce(written_at, statement_timestamp()) + durable_millis(delay)) $$;
CREATE FUNCTION nestjs_async.durable_epoch(at timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE
    AS $$ SELECT floor(date_part('epoch', at) * 1000 + 0.0005)::bigint $$;
CREATE FUNCTION nestjs_async.durable_evict(worker_id text, silent_for double precision) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_finish(settlements nestjs_async.durable_settlement[]) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_follow(ids text[]) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
  UPDATE durable_jobs SET is_watched = true WHERE id = ANY (durable_resolve(ids)) AND NOT is_watched;
END $$;
CREATE FUNCTION nestjs_async.durable_forget(ids text[], workflows text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  DELETE FROM durable_aliases WHERE job_id = ANY (ids);
  IF workflows IS NULL THEN RETURN; END IF;
  DELETE FROM durable_entries WHERE job_id = ANY (workflows);
  DELETE FROM durable_signals WHERE job_id = ANY (workflows);
  DELETE FROM durable_children WHERE parent_id = ANY (workflows);
END $$;
CREATE FUNCTION nestjs_async.durable_heartbeat(worker_id text, known_revision integer, description json, outcomes json) RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_hold(ids text[], terms json) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_hold_finished(ids text[], terms json) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_in_millis(span interval) RETURNS double precision
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT date_part('epoch', span) * 1000 $$;
CREATE FUNCTION nestjs_async.durable_inboxes(requests json) RETURNS json
    LANGUAGE plpgsql STABLE
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_insert(jobs nestjs_async.durable_new_job[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_is_leaving(job_id text, stage text, inbox_version integer) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
  IF stage = 'stopping' OR inbox_version = 0 THEN RETURN stage = 'stopping'; END IF;
  RETURN EXISTS (SELECT FROM durable_signals s WHERE s.job_id = durable_is_leaving.job_id AND dedupe = '#cancel');
END $$;
CREATE FUNCTION nestjs_async.durable_is_pending(about text[], wanted_labels text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
  IF (SELECT seq FROM durable_inbox ORDER BY seq LIMIT 1) IS NULL THEN RETURN false; END IF;
  about := durable_with_keys(about);
  RETURN (SELECT seq FROM durable_inbox
           WHERE not_before <= now() AND (control IS NOT NULL OR keys && about OR labels && wanted_labels)
           ORDER BY seq LIMIT 1) IS NOT NULL;
END $$;
CREATE FUNCTION nestjs_async.durable_job_changed() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_keep_finished(queue text) RETURNS double precision
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
  RETURN coalesce((SELECT keep_finished FROM durable_queues WHERE name = queue COLLATE "default"), 86400000);
END $$;
CREATE FUNCTION nestjs_async.durable_keys(dedupe_key text, order_key text, debounce_until timestamp with time zone, concurrency_key text, rate_key text) RETURNS json
    LANGUAGE sql STABLE
    AS $$
  SELECT CASE WHEN concat(dedupe_key, order_key, concurrency_key, rate_key) <> '' THEN json_build_object(
           'dedupe', dedupe_key, 'order', CASE WHEN debounce_until IS NULL THEN order_key END,
           'debounce', CASE WHEN debounce_until IS NOT NULL THEN json_build_object('key', order_key) END,
           'concurrency', nullif(concurrency_key, ''), 'rate', nullif(rate_key, '')) END $$;
CREATE FUNCTION nestjs_async.durable_limit_name(key text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT left(key, length(key) - strpos(reverse(key), ':')) COLLATE "default" $$;
CREATE FUNCTION nestjs_async.durable_link(given nestjs_async.durable_new_job[], leads jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_list_workers() RETURNS json
    LANGUAGE plpgsql STABLE
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
  RETURN to_json(ARRAY(
    SELECT w.info::jsonb || durable_signs(w) || jsonb_build_object(
             'startedAt', durable_epoch(w.started_at), 'lastSeenAt', durable_epoch(w.seen_at),
             'running', (SELECT count(*) FROM durable_jobs WHERE worker = w.id AND started_at IS NOT NULL))
      FROM durable_workers w ORDER BY w.started_at, w.id));
END $$;
CREATE FUNCTION nestjs_async.durable_lock(keys text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  PERFORM pg_advisory_xact_lock('durable_jobs'::regclass::oid::int, n)
     FROM (SELECT DISTINCT hashtext(key COLLATE "C") & 63 AS n FROM unnest(keys) key
            WHERE key IS NOT NULL ORDER BY 1) locks;
END $$;
CREATE FUNCTION nestjs_async.durable_make_due(ids text[]) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
  total integer;
BEGIN
  UPDATE durable_jobs
     SET run_at = now(), stage = CASE WHEN stage = 'behind' THEN 'behind' ELSE 'ready' END, suspended_for = NULL
   WHERE id = ANY (ids) AND stage || '' IN ('delayed', 'behind') AND run_at > now();
  GET DIAGNOSTICS total = ROW_COUNT;
  RETURN total;
END $$;
CREATE FUNCTION nestjs_async.durable_millis(amount double precision) RETURNS interval
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT amount * interval '1 millisecond' $$;
CREATE FUNCTION nestjs_async.durable_next_groups(kinds bigint[], at timestamp with time zone, most integer) RETURNS nestjs_async.durable_visit[]
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_open_gates(kinds bigint[], at timestamp with time zone, wanted integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_owed(gate text, kinds bigint[], at timestamp with time zone, own_rank integer, own_turn bigint) RETURNS TABLE(owed integer)
    LANGUAGE sql STABLE
    AS $$
  SELECT count(*)::int FROM durable_gates g
   WHERE g.key = gate AND g.kind <> ALL (kinds) AND g.opens_at + '0' BETWEEN at - interval '600 milliseconds' AND at
     AND (SELECT (rank, turn) < (own_rank, own_turn) FROM durable_groups
           WHERE blocked_by = gate AND kind = g.kind ORDER BY rank, turn LIMIT 1) $$;
CREATE FUNCTION nestjs_async.durable_pass_on(order_keys text[], dedupe_keys text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  IF order_keys IS NULL AND dedupe_keys IS NULL THEN RETURN; END IF;
  PERFORM durable_lock(order_keys || dedupe_keys);
  PERFORM durable_unblock(ARRAY(
    SELECT (SELECT id FROM durable_jobs WHERE order_key = key ORDER BY stage = 'behind', seq LIMIT 1)
      FROM unnest(order_keys) key
    UNION ALL
    SELECT id FROM durable_jobs WHERE dedupe_key = ANY (dedupe_keys)));
END $$;
CREATE FUNCTION nestjs_async.durable_pick_plain(kinds bigint[], wanted integer) RETURNS nestjs_async.durable_pick[]
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_places(limit_key text) RETURNS TABLE(free integer)
    LANGUAGE sql STABLE
    AS $$
  SELECT greatest(l.max - (SELECT count(*) FROM durable_jobs
                            WHERE concurrency_key = limit_key AND concurrency_key <> ''
                              AND stage IN ('claimed', 'stopping')), 0)::int
    FROM durable_limits l
   WHERE limit_key <> '' AND l.kind = 'concurrency' AND l.name = durable_limit_name(limit_key) $$;
CREATE FUNCTION nestjs_async.durable_poll() RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_promote(ids text[], terms json) RETURNS integer
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
  ids := durable_hold(durable_targets(ids, terms), terms);
  RETURN durable_deliver(
           ARRAY(SELECT id FROM durable_jobs WHERE id = ANY (ids) AND suspended_for IS NOT NULL AND run_at > now()),
           '#promote', NULL, gen_random_uuid()::text)
         + durable_make_due(ids);
END $$;
CREATE FUNCTION nestjs_async.durable_purge(grace double precision, most integer) RETURNS integer
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_put_back(settlements nestjs_async.durable_settlement[]) RETURNS integer
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_records(ids text[], with_call boolean) RETURNS SETOF json
    LANGUAGE plpgsql STABLE
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_relay(since bigint, most integer) RETURNS json
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_relayed(command json, refusal text, taken_ids json, ahead bigint) RETURNS json
    LANGUAGE plpgsql
    AS $$
BEGIN
  RETURN json_build_object(
    'oldest', (SELECT seq FROM durable_inbox WHERE not_before <= now() ORDER BY seq LIMIT 1),
    'newest', (SELECT seq FROM durable_inbox WHERE not_before <= now() ORDER BY seq DESC LIMIT 1),
    'command', command, 'refusal', refusal, 'taken', taken_ids, 'ahead', ahead);
END $$;
CREATE FUNCTION nestjs_async.durable_resolve(ids text[]) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
BEGIN
  RETURN ARRAY(SELECT DISTINCT coalesce((SELECT job_id FROM durable_aliases WHERE id = given), given) COLLATE "C"
                 FROM unnest(ids) given ORDER BY 1);
END $$;
CREATE FUNCTION nestjs_async.durable_retry(ids text[], terms json) RETURNS integer
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_revise(old_kind bigint, revisions json) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_save(patches json) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
  UPDATE durable_jobs j
     SET started_at = coalesce(to_timestamp(p.started_at / 1000), j.started_at, now()),
         is_alone = coalesce(p.is_alone, j.is_alone), progress = coalesce(p.progress, j.progress)
    FROM json_to_recordset(patches) p (id text, token bigint, started_at float8, is_alone boolean, progress json)
   WHERE j.id = ANY (ARRAY[p.id]) AND j.token = p.token AND j.stage || '' = 'claimed';
END $$;
CREATE FUNCTION nestjs_async.durable_settle(ending json, waiting json, keys text[]) RETURNS text[]
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_settle_late(settlements nestjs_async.durable_settlement[]) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_signal(ids text[], signal json) RETURNS integer
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
  ids := durable_resolve(ids);
  PERFORM durable_deliver(ids, signal->>'key', signal->'value', signal->>'dedupe');
  RETURN (SELECT count(*) FROM durable_signals WHERE job_id = ANY (ids) AND dedupe = signal->>'dedupe');
END $$;
CREATE TABLE nestjs_async.durable_workers (
    id text NOT NULL COLLATE pg_catalog."C",
    revision integer NOT NULL,
    lease double precision NOT NULL,
    is_leaving boolean NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL,
    backend_pid integer,
    backend_start timestamp with time zone,
    info json NOT NULL
)
WITH (fillfactor='50');
CREATE FUNCTION nestjs_async.durable_signs(w nestjs_async.durable_workers) RETURNS jsonb
    LANGUAGE sql STABLE
    AS $$
  SELECT jsonb_strip_nulls(jsonb_build_object(
    'id', w.id, 'revision', w.revision, 'lease', w.lease, 'isLeaving', nullif(w.is_leaving, false),
    'silentFor', greatest(durable_in_millis(now() - w.seen_at), 0),
    'isConnected', CASE WHEN w.backend_pid IS NOT NULL THEN EXISTS (
      SELECT FROM pg_stat_get_activity(w.backend_pid) a WHERE coalesce(a.backend_start = w.backend_start, true)) END)) $$;
CREATE FUNCTION nestjs_async.durable_start(ids text[], tokens bigint[]) RETURNS text[]
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_state(stage text, run_at timestamp with time zone, started_at timestamp with time zone) RETURNS text
    LANGUAGE sql STABLE
    AS $$
  SELECT CASE WHEN started_at IS NOT NULL THEN 'running'
              WHEN stage <> 'ready' AND run_at > pg_catalog.now() THEN 'delayed' ELSE 'waiting' END $$;
CREATE FUNCTION nestjs_async.durable_stopped(ids text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_store(plain json, others json) RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_take(row_ids tid[], started integer, worker_id text, claim_token bigint) RETURNS json
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_take_events(kinds bigint[], at timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_taken_ids(given nestjs_async.durable_new_job[], leads jsonb) RETURNS json
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_targets(ids text[], terms json) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
BEGIN
  RETURN CASE WHEN (terms->>'isExact')::boolean THEN ids ELSE durable_resolve(ids) END;
END $$;
CREATE FUNCTION nestjs_async.durable_tell(topic text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
  news text := coalesce(current_setting('nestjs_async.news', true), '');
  item text := ',' || to_json(topic);
BEGIN
  IF strpos(news, item) = 0 THEN news := set_config('nestjs_async.news', news || item, true); END IF;
END $$;
CREATE FUNCTION nestjs_async.durable_tell_parents(ids text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_tenant_tag(tags text[]) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
  SELECT tag FROM unnest(tags) WITH ORDINALITY t (tag, n) WHERE starts_with(tag, 'tenant:') ORDER BY n DESC LIMIT 1 $$;
CREATE FUNCTION nestjs_async.durable_tidy() RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'nestjs_async', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET jit TO 'off'
    SET extra_float_digits TO '1'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION nestjs_async.durable_tokens(limit_key text, at timestamp with time zone) RETURNS TABLE(free integer, spent double precision, next_at timestamp with time zone)
    LANGUAGE sql STABLE
    AS $$
  SELECT CASE WHEN r.held_until > at THEN 0 ELSE greatest(floor(1 + l.max / 20.0 - b.spent + 1e-6), 0)::int END,
         b.spent, greatest(at + durable_millis((b.spent - l.max / 20.0) * l.per / l.max + 0.01), r.held_until)
    FROM durable_limits l
         LEFT JOIN LATERAL (SELECT * FROM durable_rates WHERE key = limit_key OFFSET 0) r ON true,
         LATERAL (SELECT greatest(r.spent - durable_in_millis(at - r.counted_at) * l.max / l.per, 0) AS spent) b
   WHERE limit_key <> '' AND l.kind = 'rate' AND l.name = durable_limit_name(limit_key) $$;
CREATE FUNCTION nestjs_async.durable_unblock(ids text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  UPDATE durable_jobs j SET stage = CASE WHEN j.run_at > now() THEN 'delayed' ELSE 'ready' END
   WHERE j.id = ANY (ids) AND j.stage = 'behind'
     AND (j.order_key IS NULL OR j.id = (
           SELECT id FROM durable_jobs WHERE order_key = j.order_key ORDER BY stage = 'behind', seq LIMIT 1))
     AND (j.dedupe_key IS NULL OR (
           SELECT true FROM durable_jobs
            WHERE dedupe_key = j.dedupe_key AND id <> j.id AND durable_is_leaving(id, stage, inbox_version) LIMIT 1) IS NULL);
END $$;
CREATE FUNCTION nestjs_async.durable_update_groups(visits nestjs_async.durable_visit[], served tid[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_wake(ids text[]) RETURNS TABLE(job_id text, version integer, age double precision)
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION nestjs_async.durable_with_keys(ids text[]) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
BEGIN
  RETURN ids || ARRAY(
    SELECT coalesce(dedupe_key, order_key)
      FROM (SELECT dedupe_key, order_key, debounce_until FROM durable_jobs WHERE id = ANY (durable_resolve(ids))
            UNION ALL
            SELECT dedupe_key, order_key, debounce_until FROM durable_history WHERE id = ANY (ids)) jobs
     WHERE num_nonnulls(dedupe_key, debounce_until) > 0);
END $$;
CREATE FUNCTION nestjs_async.durable_write_entries(entries json, writers text[], ids text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  WITH given AS MATERIALIZED (
    SELECT ids[array_position(writers, writer)] AS id, key, data
      FROM json_to_recordset(entries) e (writer text, key text, data text) WHERE writer = ANY (writers)),
  deleted AS (
    DELETE FROM durable_entries e USING given g WHERE g.data IS NULL AND e.job_id = ANY (ARRAY[g.id]) AND e.key = ANY (ARRAY[g.key]))
  INSERT INTO durable_entries (job_id, key, data) SELECT * FROM given WHERE data IS NOT NULL
      ON CONFLICT (job_id, key) DO UPDATE SET data = excluded.data;
END $$;
CREATE TABLE nestjs_async.durable_aliases (
    id text NOT NULL COLLATE pg_catalog."C",
    job_id text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE nestjs_async.durable_children (
    parent_id text NOT NULL COLLATE pg_catalog."C",
    call_id text NOT NULL COLLATE pg_catalog."C",
    job_id text NOT NULL COLLATE pg_catalog."C",
    group_name text NOT NULL COLLATE pg_catalog."C",
    state text DEFAULT 'unfinished'::text NOT NULL COLLATE pg_catalog."C",
    wants_outcome boolean NOT NULL,
    result json,
    error json
);
CREATE TABLE nestjs_async.durable_entries (
    job_id text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    data text NOT NULL
);
ALTER TABLE nestjs_async.durable_entries ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.durable_entries_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.durable_gates (
    key text NOT NULL COLLATE pg_catalog."C",
    kind bigint NOT NULL,
    opens_at timestamp with time zone NOT NULL
);
CREATE TABLE nestjs_async.durable_groups (
    kind bigint NOT NULL,
    concurrency_key text NOT NULL COLLATE pg_catalog."C",
    rate_key text NOT NULL COLLATE pg_catalog."C",
    rank integer NOT NULL,
    turn bigint NOT NULL,
    blocked_by text COLLATE pg_catalog."C"
);
ALTER TABLE nestjs_async.durable_groups ALTER COLUMN turn ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.durable_groups_turn_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.durable_history (
    seq bigint NOT NULL,
    kind bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    run_at timestamp with time zone NOT NULL,
    finished_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone,
    token bigint,
    rank integer NOT NULL,
    attempt integer NOT NULL,
    inbox_version integer NOT NULL,
    recovered boolean NOT NULL,
    is_watched boolean NOT NULL,
    is_workflow boolean NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    concurrency_key text NOT NULL COLLATE pg_catalog."C",
    rate_key text NOT NULL COLLATE pg_catalog."C",
    dedupe_key text COLLATE pg_catalog."C",
    order_key text COLLATE pg_catalog."C",
    debounce_until timestamp with time zone,
    setup text NOT NULL,
    classes text[],
    tags text[],
    scheduled_for double precision,
    parent text COLLATE pg_catalog."C",
    skipped double precision,
    attempts json[],
    error json,
    progress json,
    result json,
    call json
)
WITH (autovacuum_vacuum_scale_factor='0.05');
CREATE TABLE nestjs_async.durable_inbox (
    seq bigint NOT NULL,
    new_job json,
    control json,
    keys text[],
    labels text[],
    written_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    not_before timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL
)
WITH (vacuum_truncate='false');
COMMENT ON TABLE nestjs_async.durable_inbox IS 'nestjs-async ab39dc0b-84cc-4400-99cd-454f2c301951';
ALTER TABLE nestjs_async.durable_inbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.durable_inbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.durable_jobs (
    seq bigint NOT NULL,
    kind bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    run_at timestamp with time zone NOT NULL,
    rank integer NOT NULL,
    attempt integer DEFAULT 1 NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    lone_crashes integer DEFAULT 0 NOT NULL,
    inbox_version integer DEFAULT 0 NOT NULL,
    has_lapsed boolean DEFAULT false NOT NULL,
    is_alone boolean DEFAULT false NOT NULL,
    is_watched boolean DEFAULT false NOT NULL,
    is_workflow boolean DEFAULT false NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    stage text NOT NULL COLLATE pg_catalog."C",
    worker text COLLATE pg_catalog."C",
    token bigint,
    started_at timestamp with time zone,
    concurrency_key text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    rate_key text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    dedupe_key text COLLATE pg_catalog."C",
    order_key text COLLATE pg_catalog."C",
    debounce_until timestamp with time zone,
    queue text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    setup text NOT NULL,
    classes text[],
    tags text[],
    scheduled_for double precision,
    parent text COLLATE pg_catalog."C",
    suspended_for text,
    skipped double precision,
    attempts json[],
    error json,
    progress json,
    call json
)
WITH (vacuum_truncate='false', autovacuum_vacuum_scale_factor='0.05');
ALTER TABLE nestjs_async.durable_jobs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.durable_jobs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.durable_limit_events (
    seq bigint NOT NULL,
    kind bigint DEFAULT 0 NOT NULL,
    concurrency_key text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    rate_key text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    rank integer,
    held_until timestamp with time zone
)
WITH (vacuum_truncate='false');
ALTER TABLE nestjs_async.durable_limit_events ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME nestjs_async.durable_limit_events_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE nestjs_async.durable_limits (
    kind text NOT NULL,
    name text NOT NULL,
    max integer NOT NULL,
    per double precision
);
CREATE TABLE nestjs_async.durable_outcomes (
    minute timestamp with time zone NOT NULL,
    queue text NOT NULL,
    name text NOT NULL,
    outcome text NOT NULL,
    count bigint NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE nestjs_async.durable_queues (
    name text NOT NULL,
    is_paused boolean DEFAULT false NOT NULL,
    concurrency integer,
    keep_finished double precision,
    keep_dead double precision
);
CREATE TABLE nestjs_async.durable_rates (
    key text NOT NULL COLLATE pg_catalog."C",
    spent double precision NOT NULL,
    counted_at timestamp with time zone NOT NULL,
    held_until timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL
)
WITH (fillfactor='70');
CREATE TABLE nestjs_async.durable_schedules (
    key text NOT NULL COLLATE pg_catalog."C",
    revision text NOT NULL,
    cadence json NOT NULL,
    job json NOT NULL,
    is_paused boolean NOT NULL,
    tick double precision NOT NULL,
    due_at timestamp with time zone NOT NULL,
    offer_at timestamp with time zone NOT NULL
);
CREATE TABLE nestjs_async.durable_signals (
    job_id text NOT NULL COLLATE pg_catalog."C",
    dedupe text NOT NULL COLLATE pg_catalog."C",
    "position" integer NOT NULL,
    at double precision NOT NULL,
    key text NOT NULL,
    value json
);
CREATE TABLE nestjs_async.migrations (
    component text NOT NULL,
    version integer NOT NULL,
    compatible_from integer DEFAULT 1 NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
INSERT INTO nestjs_async.durable_entries (job_id, key, seq, data) OVERRIDING SYSTEM VALUE VALUES ('checkout:7', '#start', 1, '{"turn":{"at":1798796929393,"asked":[{"name":"Payments.reserve#1","kind":"step","terms":["76f577686107"],"args":{"payload":"[{\"args\":1},[2],\"7\"]"}}]},"order":1}');
INSERT INTO nestjs_async.durable_entries (job_id, key, seq, data) OVERRIDING SYSTEM VALUE VALUES ('checkout:7', 'Payments.reserve#1', 2, '{"outcome":{"value":{"payload":"[{\"result\":1},\"stock of 7\"]"}},"attempts":1,"at":1798796929412,"order":3,"turn":{"at":1798796929419,"asked":[{"name":"waitFor#1","kind":"signal","terms":["Approved"]}]}}');
INSERT INTO nestjs_async.durable_history (seq, kind, created_at, run_at, finished_at, expires_at, token, rank, attempt, inbox_version, recovered, is_watched, is_workflow, id, state, queue, name, concurrency_key, rate_key, dedupe_key, order_key, debounce_until, setup, classes, tags, scheduled_for, parent, skipped, attempts, error, progress, result, call) VALUES (2, 743992673360845, '2024-01-05 09:48:49.29888+00', '2024-01-05 09:48:49.29888+00', '2024-01-05 09:48:49.337769+00', '2122-07-30 09:48:49.337769+00', 61858789636342, 0, 1, 0, false, false, false, '01a2d0a6-e8fa-7136-b0c2-2bb4113e78f0', 'completed', 'payments', 'Payments.charge', '', '', '0e9d4b98860da0809fb60fb5615e7b6a', NULL, NULL, '96fdfedb21de206f', NULL, '{order:completed}', NULL, NULL, NULL, '{"{\"attempt\":1,\"outcome\":\"completed\",\"startedAt\":1798796929334,\"finishedAt\":1798796929336,\"worker\":\"pod-1-56e780d4\"}"}', NULL, NULL, '{"payload":"[{\"result\":1},[\"class Money\",2],{\"cents\":3},150]","classes":["class Money"]}', '{"payload":"[{\"args\":1,\"context\":3},[2],\"completed\",{}]"}');
INSERT INTO nestjs_async.durable_history (seq, kind, created_at, run_at, finished_at, expires_at, token, rank, attempt, inbox_version, recovered, is_watched, is_workflow, id, state, queue, name, concurrency_key, rate_key, dedupe_key, order_key, debounce_until, setup, classes, tags, scheduled_for, parent, skipped, attempts, error, progress, result, call) VALUES (4, 743992673360845, '2024-01-05 09:48:49.334328+00', '2024-01-05 09:48:49.334328+00', '2024-01-05 09:48:49.382368+00', NULL, 61858789636343, 0, 1, 0, false, false, false, '01a2d0a6-e935-7402-84da-001f37ae7a7e', 'dead', 'payments', 'Payments.charge', '', '', '5d752c37fc82a4ccffa7f941327cc365', NULL, NULL, '96fdfedb21de206f', NULL, '{order:dead}', NULL, NULL, NULL, '{"{\"attempt\":1,\"outcome\":\"failed\",\"startedAt\":1798796929352,\"finishedAt\":1798796929363,\"worker\":\"pod-1-56e780d4\",\"error\":{\"name\":\"TypeError\",\"message\":\"The card is stolen.\",\"stack\":\"TypeError: The card is stolen.\"}}"}', '{"name":"TypeError","message":"The card is stolen.","stack":"TypeError: The card is stolen."}', NULL, NULL, '{"payload":"[{\"args\":1,\"context\":3},[2],\"dead\",{}]"}');
INSERT INTO nestjs_async.durable_inbox (seq, new_job, control, keys, labels, written_at, not_before) OVERRIDING SYSTEM VALUE VALUES (1, '{"id":"01a2d0a6-f540-7984-9a09-c102f678f852","kind":743992673360845,"queue":"payments","name":"Payments.charge","call":{"payload":"[{\"args\":1,\"context\":3},[2],\"committed\",{}]"},"setup":"96fdfedb21de206f","tags":["order:committed"],"is_announced":true,"dedupe_key":"6d3a42cf623afa4dfcb8ab2ac541f5bc"}', NULL, '{01a2d0a6-f540-7984-9a09-c102f678f852,6d3a42cf623afa4dfcb8ab2ac541f5bc}', '{order:committed,Payments.charge,payments}', '2024-01-05 09:48:52.430955+00', '-infinity');
INSERT INTO nestjs_async.durable_inbox (seq, new_job, control, keys, labels, written_at, not_before) OVERRIDING SYSTEM VALUE VALUES (2, NULL, '{"control":"cancel","ids":["report:void"]}', NULL, NULL, '2024-01-05 09:48:52.430955+00', '-infinity');
INSERT INTO nestjs_async.durable_jobs (seq, kind, created_at, run_at, rank, attempt, crashes, lone_crashes, inbox_version, has_lapsed, is_alone, is_watched, is_workflow, id, stage, worker, token, started_at, concurrency_key, rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, classes, tags, scheduled_for, parent, suspended_for, skipped, attempts, error, progress, call) OVERRIDING SYSTEM VALUE VALUES (5, 743992673360845, '2024-01-05 09:48:49.352127+00', '2024-01-05 09:48:49.352127+00', 0, 1, 0, 0, 0, false, false, false, false, '01a2d0a6-e946-71c7-9860-1647316f590b', 'claimed', 'pod-1-56e780d4', 61858789636344, '2024-01-05 09:48:49.366939+00', '', '', 'f115f8d90f3980d56a24703c83ba4bdc', NULL, NULL, 'payments', 'Payments.charge', '96fdfedb21de206f', NULL, '{order:orphaned}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"payload":"[{\"args\":1,\"context\":3},[2],\"orphaned\",{}]"}');
INSERT INTO nestjs_async.durable_jobs (seq, kind, created_at, run_at, rank, attempt, crashes, lone_crashes, inbox_version, has_lapsed, is_alone, is_watched, is_workflow, id, stage, worker, token, started_at, concurrency_key, rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, classes, tags, scheduled_for, parent, suspended_for, skipped, attempts, error, progress, call) OVERRIDING SYSTEM VALUE VALUES (3, 743992673360845, '2024-01-05 09:48:49.312576+00', '2024-01-05 10:48:49.3639+00', 0, 2, 0, 0, 0, false, false, false, false, '01a2d0a6-e91f-7c4d-97c4-81191323935d', 'delayed', NULL, 61858789636343, NULL, '', '', '629d5f2c3a0cdbfd33e47896eec9a7e5', NULL, NULL, 'payments', 'Payments.charge', '96fdfedb21de206f', NULL, '{order:retrying}', NULL, NULL, NULL, NULL, '{"{\"attempt\":1,\"outcome\":\"failed\",\"startedAt\":1798796929352,\"finishedAt\":1798796929363,\"worker\":\"pod-1-56e780d4\",\"error\":{\"name\":\"Error\",\"message\":\"later\",\"stack\":\"Error: later\"}}"}', '{"name":"Error","message":"later","stack":"Error: later"}', NULL, '{"payload":"[{\"args\":1,\"context\":3},[2],\"retrying\",{}]"}');
INSERT INTO nestjs_async.durable_jobs (seq, kind, created_at, run_at, rank, attempt, crashes, lone_crashes, inbox_version, has_lapsed, is_alone, is_watched, is_workflow, id, stage, worker, token, started_at, concurrency_key, rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, classes, tags, scheduled_for, parent, suspended_for, skipped, attempts, error, progress, call) OVERRIDING SYSTEM VALUE VALUES (8, 1094762054789079, '2024-01-05 09:48:52.31442+00', '2024-01-05 09:48:52.31442+00', 0, 1, 0, 0, 0, false, false, false, false, '01a2d0a6-f4d7-7472-984c-32ea4470c94a', 'behind', NULL, NULL, NULL, 'Payments.hook:07fad54f7446269afc481e306a48f046', 'Payments.hook:', NULL, 'a5438618d167da6b35adbd6ffd834401', NULL, 'hooks', 'Payments.hook', 'd529630876fa244e', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"payload":"[{\"args\":1,\"context\":3},[2],2,{}]"}');
INSERT INTO nestjs_async.durable_jobs (seq, kind, created_at, run_at, rank, attempt, crashes, lone_crashes, inbox_version, has_lapsed, is_alone, is_watched, is_workflow, id, stage, worker, token, started_at, concurrency_key, rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, classes, tags, scheduled_for, parent, suspended_for, skipped, attempts, error, progress, call) OVERRIDING SYSTEM VALUE VALUES (7, 1094762054789079, '2024-01-05 09:48:52.301859+00', '2024-01-05 09:48:52.301859+00', 0, 1, 0, 0, 0, false, false, false, false, '01a2d0a6-f4cc-7162-b5b6-32617f009662', 'ready', NULL, NULL, NULL, 'Payments.hook:07fad54f7446269afc481e306a48f046', 'Payments.hook:', NULL, 'a5438618d167da6b35adbd6ffd834401', NULL, 'hooks', 'Payments.hook', 'd529630876fa244e', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"payload":"[{\"args\":1,\"context\":3},[2],1,{}]"}');
INSERT INTO nestjs_async.durable_jobs (seq, kind, created_at, run_at, rank, attempt, crashes, lone_crashes, inbox_version, has_lapsed, is_alone, is_watched, is_workflow, id, stage, worker, token, started_at, concurrency_key, rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, classes, tags, scheduled_for, parent, suspended_for, skipped, attempts, error, progress, call) OVERRIDING SYSTEM VALUE VALUES (9, 398992401119550, '2024-01-05 09:48:52.321362+00', '2024-01-05 10:48:52.321362+00', 0, 1, 0, 0, 0, false, false, false, false, '01a2d0a6-f4df-7718-9191-1034514ffe69', 'delayed', NULL, NULL, NULL, '', '', NULL, 'c58c76edbd80ce0dbb63024c53f3fd82', '2024-01-05 11:48:52.321362+00', 'payments', 'Payments.index', '94e88966ffee3879', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"payload":"[{\"args\":1,\"context\":3},[2],\"older\",{}]"}');
INSERT INTO nestjs_async.durable_jobs (seq, kind, created_at, run_at, rank, attempt, crashes, lone_crashes, inbox_version, has_lapsed, is_alone, is_watched, is_workflow, id, stage, worker, token, started_at, concurrency_key, rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, classes, tags, scheduled_for, parent, suspended_for, skipped, attempts, error, progress, call) OVERRIDING SYSTEM VALUE VALUES (10, 2341653218879502, '2024-01-05 09:48:52.329635+00', '2024-01-05 09:48:52.329635+00', 0, 1, 0, 0, 0, false, false, false, false, '01a2d0a6-f4e8-7ca3-958f-8c09216e8b6c', 'ready', NULL, NULL, NULL, '', '', 'f00f6bea6899c3362c9bf316a134cad7', NULL, NULL, 'payments', 'Payments.charge', '96fdfedb21de206f', '{"class Money"}', '{order:waiting}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"payload":"[{\"args\":1,\"context\":9},[2,3],\"waiting\",{\"at\":4,\"big\":5,\"price\":6},[\"Date\",\"1970-01-01T00:00:00.000Z\"],[\"BigInt\",\"1180591620717411303424\"],[\"class Money\",7],{\"cents\":8},150,{}]","classes":["class Money"]}');
INSERT INTO nestjs_async.durable_jobs (seq, kind, created_at, run_at, rank, attempt, crashes, lone_crashes, inbox_version, has_lapsed, is_alone, is_watched, is_workflow, id, stage, worker, token, started_at, concurrency_key, rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, classes, tags, scheduled_for, parent, suspended_for, skipped, attempts, error, progress, call) OVERRIDING SYSTEM VALUE VALUES (11, 3114346407557088, '2024-01-05 09:48:52.341117+00', '2024-01-05 09:48:52.341117+00', 0, 1, 0, 0, 0, false, false, false, false, 'report:void', 'ready', NULL, NULL, NULL, '', '', NULL, NULL, NULL, 'payments', 'Payments.report', '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"payload":"[{\"args\":1,\"context\":3},[2],\"void\",{}]"}');
INSERT INTO nestjs_async.durable_jobs (seq, kind, created_at, run_at, rank, attempt, crashes, lone_crashes, inbox_version, has_lapsed, is_alone, is_watched, is_workflow, id, stage, worker, token, started_at, concurrency_key, rate_key, dedupe_key, order_key, debounce_until, queue, name, setup, classes, tags, scheduled_for, parent, suspended_for, skipped, attempts, error, progress, call) OVERRIDING SYSTEM VALUE VALUES (6, 3714364309591276, '2024-01-05 09:48:49.368555+00', '2024-01-05 09:48:52.35196+00', 0, 1, 0, 0, 1, false, false, false, true, 'checkout:7', 'ready', NULL, 61858789636345, NULL, '', '', NULL, NULL, NULL, 'payments', 'Payments.checkout', '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"payload":"[{\"args\":1,\"context\":3},[2],\"7\",{}]"}');
INSERT INTO nestjs_async.durable_limit_events (seq, kind, concurrency_key, rate_key, rank, held_until) OVERRIDING SYSTEM VALUE VALUES (1, 1094762054789079, 'Payments.hook:07fad54f7446269afc481e306a48f046', 'Payments.hook:', 0, NULL);
INSERT INTO nestjs_async.durable_limit_events (seq, kind, concurrency_key, rate_key, rank, held_until) OVERRIDING SYSTEM VALUE VALUES (2, 1094762054789079, 'Payments.hook:07fad54f7446269afc481e306a48f046', 'Payments.hook:', 0, NULL);
INSERT INTO nestjs_async.durable_limit_events (seq, kind, concurrency_key, rate_key, rank, held_until) OVERRIDING SYSTEM VALUE VALUES (3, 1094762054789079, 'Payments.hook:07fad54f7446269afc481e306a48f046', 'Payments.hook:', 0, NULL);
INSERT INTO nestjs_async.durable_limit_events (seq, kind, concurrency_key, rate_key, rank, held_until) OVERRIDING SYSTEM VALUE VALUES (4, 1094762054789079, 'Payments.hook:07fad54f7446269afc481e306a48f046', 'Payments.hook:', 0, NULL);
INSERT INTO nestjs_async.durable_limit_events (seq, kind, concurrency_key, rate_key, rank, held_until) OVERRIDING SYSTEM VALUE VALUES (5, 1094762054789079, 'Payments.hook:07fad54f7446269afc481e306a48f046', 'Payments.hook:', 0, NULL);
INSERT INTO nestjs_async.durable_limits (kind, name, max, per) VALUES ('concurrency', 'Payments.hook', 2, NULL);
INSERT INTO nestjs_async.durable_limits (kind, name, max, per) VALUES ('rate', 'Payments.hook', 10, 1000);
INSERT INTO nestjs_async.durable_outcomes (minute, queue, name, outcome, count) VALUES ('2024-01-05 09:48:00+00', 'payments', 'Payments.charge', 'completed', 1);
INSERT INTO nestjs_async.durable_outcomes (minute, queue, name, outcome, count) VALUES ('2024-01-05 09:48:00+00', 'payments', 'Payments.charge', 'dead', 1);
INSERT INTO nestjs_async.durable_outcomes (minute, queue, name, outcome, count) VALUES ('2024-01-05 09:48:00+00', 'payments', 'Payments.charge', 'retried', 1);
INSERT INTO nestjs_async.durable_queues (name, is_paused, concurrency, keep_finished, keep_dead) VALUES ('payments', true, NULL, 3110400000000, NULL);
INSERT INTO nestjs_async.durable_queues (name, is_paused, concurrency, keep_finished, keep_dead) VALUES ('hooks', true, NULL, 3110400000000, NULL);
INSERT INTO nestjs_async.durable_schedules (key, revision, cadence, job, is_paused, tick, due_at, offer_at) VALUES ('report:acme', '50a7a007-4f77-4987-ae42-c35774823ede', '{"cron":"0 0 9 * * MON","zone":"Asia/Seoul"}', '{"queue":"payments","name":"Payments.report","setup":"","call":{"payload":"[{\"args\":1,\"context\":3},[2],\"acme\",{}]"}}', false, 1704672000000, '2024-01-08 00:00:00+00', '2024-01-08 00:00:00+00');
INSERT INTO nestjs_async.durable_signals (job_id, dedupe, "position", at, key, value) VALUES ('checkout:7', '3377c30a-9ded-4b6f-98ce-652ce67dbe54', 1, 2984.412, 'Approved', '{"payload":"[{\"result\":1},[\"class Approved\",2],{\"by\":3},\"ann\"]","classes":["class Approved"]}');
INSERT INTO nestjs_async.durable_workers (id, revision, lease, is_leaving, started_at, seen_at, backend_pid, backend_start, info) VALUES ('pod-1-56e780d4', 1, 10000, false, '2024-01-05 09:48:49.248729+00', '2024-01-05 09:48:52.275197+00', 1, '2024-01-05 09:48:49.239386+00', '{"host":"pod-1","pid":30720,"queues":["payments","hooks"],"methods":{"Payments.charge":"payments 96fdfedb21de206f","Payments.hook":"hooks d529630876fa244e","Payments.index":"payments 94e88966ffee3879","Payments.report":"payments ","Payments.checkout":"payments "}}');
INSERT INTO nestjs_async.migrations (component, version, compatible_from, applied_at) VALUES ('durable', 1, 3, '2024-01-05 09:48:48.85136+00');
INSERT INTO nestjs_async.migrations (component, version, compatible_from, applied_at) VALUES ('durable', 2, 3, '2024-01-05 09:48:48.85136+00');
INSERT INTO nestjs_async.migrations (component, version, compatible_from, applied_at) VALUES ('durable', 3, 1, '2024-01-05 09:48:48.85136+00');
SELECT pg_catalog.setval('nestjs_async.durable_entries_seq_seq', 2, true);
SELECT pg_catalog.setval('nestjs_async.durable_groups_turn_seq', 1, false);
SELECT pg_catalog.setval('nestjs_async.durable_inbox_seq_seq', 2, true);
SELECT pg_catalog.setval('nestjs_async.durable_jobs_seq_seq', 11, true);
SELECT pg_catalog.setval('nestjs_async.durable_limit_events_seq_seq', 5, true);
ALTER TABLE ONLY nestjs_async.durable_aliases
    ADD CONSTRAINT durable_aliases_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.durable_children
    ADD CONSTRAINT durable_children_pkey PRIMARY KEY (parent_id, call_id);
ALTER TABLE ONLY nestjs_async.durable_entries
    ADD CONSTRAINT durable_entries_pkey PRIMARY KEY (job_id, key);
ALTER TABLE ONLY nestjs_async.durable_gates
    ADD CONSTRAINT durable_gates_pkey PRIMARY KEY (key, kind);
ALTER TABLE ONLY nestjs_async.durable_groups
    ADD CONSTRAINT durable_groups_pkey PRIMARY KEY (turn);
ALTER TABLE ONLY nestjs_async.durable_history
    ADD CONSTRAINT durable_history_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.durable_inbox
    ADD CONSTRAINT durable_inbox_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY nestjs_async.durable_jobs
    ADD CONSTRAINT durable_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.durable_limit_events
    ADD CONSTRAINT durable_limit_events_pkey PRIMARY KEY (kind, seq);
ALTER TABLE ONLY nestjs_async.durable_limits
    ADD CONSTRAINT durable_limits_pkey PRIMARY KEY (kind, name);
ALTER TABLE ONLY nestjs_async.durable_outcomes
    ADD CONSTRAINT durable_outcomes_pkey PRIMARY KEY (minute, queue, name, outcome);
ALTER TABLE ONLY nestjs_async.durable_queues
    ADD CONSTRAINT durable_queues_pkey PRIMARY KEY (name);
ALTER TABLE ONLY nestjs_async.durable_rates
    ADD CONSTRAINT durable_rates_pkey PRIMARY KEY (key);
ALTER TABLE ONLY nestjs_async.durable_schedules
    ADD CONSTRAINT durable_schedules_pkey PRIMARY KEY (key);
ALTER TABLE ONLY nestjs_async.durable_signals
    ADD CONSTRAINT durable_signals_pkey PRIMARY KEY (job_id, dedupe);
ALTER TABLE ONLY nestjs_async.durable_workers
    ADD CONSTRAINT durable_workers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY nestjs_async.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (component, version);
CREATE INDEX durable_aliases_by_job ON nestjs_async.durable_aliases USING btree (job_id);
CREATE INDEX durable_children_by_group ON nestjs_async.durable_children USING btree (((parent_id || ''::text)), group_name, state);
CREATE INDEX durable_children_by_job ON nestjs_async.durable_children USING btree (job_id);
CREATE INDEX durable_gates_opening ON nestjs_async.durable_gates USING btree (((kind + 0)), opens_at);
CREATE INDEX durable_groups_blocked ON nestjs_async.durable_groups USING btree (blocked_by, kind, rank, turn) WHERE (blocked_by IS NOT NULL);
CREATE INDEX durable_groups_open ON nestjs_async.durable_groups USING btree (kind, rank, turn) WHERE (blocked_by IS NULL);
CREATE UNIQUE INDEX durable_groups_unique ON nestjs_async.durable_groups USING btree (concurrency_key, rate_key, ((kind + 0)), ((rank + 0)));
CREATE INDEX durable_history_dead ON nestjs_async.durable_history USING btree (finished_at, seq) WHERE (expires_at IS NULL);
CREATE INDEX durable_history_dead_by_queue ON nestjs_async.durable_history USING btree (queue, finished_at, seq) WHERE (expires_at IS NULL);
CREATE INDEX durable_history_expiring ON nestjs_async.durable_history USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX durable_history_listed ON nestjs_async.durable_history USING btree (name, queue, state, created_at, seq) INCLUDE (expires_at);
CREATE INDEX durable_history_tags ON nestjs_async.durable_history USING gin (tags) WITH (fastupdate=off) WHERE (tags IS NOT NULL);
CREATE INDEX durable_inbox_controls ON nestjs_async.durable_inbox USING btree (seq) WHERE (control IS NOT NULL);
CREATE INDEX durable_jobs_claimed ON nestjs_async.durable_jobs USING btree (worker) WHERE (worker IS NOT NULL);
CREATE INDEX durable_jobs_dedupe ON nestjs_async.durable_jobs USING btree (dedupe_key) WHERE (dedupe_key IS NOT NULL);
CREATE INDEX durable_jobs_delayed ON nestjs_async.durable_jobs USING btree (run_at) WHERE (stage = 'delayed'::text);
CREATE INDEX durable_jobs_limited ON nestjs_async.durable_jobs USING btree (kind, concurrency_key, rate_key, rank, run_at, seq) WHERE ((stage = 'ready'::text) AND ((concurrency_key || rate_key) <> ''::text));
CREATE INDEX durable_jobs_order ON nestjs_async.durable_jobs USING btree (order_key, ((stage = 'behind'::text)), seq) WHERE (order_key IS NOT NULL);
CREATE INDEX durable_jobs_places ON nestjs_async.durable_jobs USING btree (concurrency_key) WHERE ((concurrency_key <> ''::text) AND (stage = ANY (ARRAY['claimed'::text, 'stopping'::text])));
CREATE INDEX durable_jobs_ready ON nestjs_async.durable_jobs USING btree (kind, rank, run_at, seq) WHERE ((stage = 'ready'::text) AND (concurrency_key = ''::text) AND (rate_key = ''::text));
CREATE INDEX durable_jobs_tags ON nestjs_async.durable_jobs USING gin (tags) WITH (fastupdate=off) WHERE ((tags IS NOT NULL) AND (worker IS NULL));
CREATE INDEX durable_jobs_unclaimed ON nestjs_async.durable_jobs USING btree (kind, stage, created_at, seq) WHERE (worker IS NULL);
CREATE INDEX durable_schedules_due ON nestjs_async.durable_schedules USING btree (offer_at) WHERE (NOT is_paused);
CREATE INDEX durable_schedules_tags ON nestjs_async.durable_schedules USING gin ((((job -> 'tags'::text))::jsonb));
CREATE TRIGGER durable_job_deleted AFTER DELETE ON nestjs_async.durable_jobs FOR EACH ROW WHEN (((old.concurrency_key <> ''::text) OR old.is_watched)) EXECUTE FUNCTION nestjs_async.durable_job_changed();
ALTER TABLE nestjs_async.durable_jobs ENABLE ALWAYS TRIGGER durable_job_deleted;
CREATE TRIGGER durable_job_updated AFTER UPDATE ON nestjs_async.durable_jobs FOR EACH ROW WHEN (((new.worker IS NULL) OR old.is_watched)) EXECUTE FUNCTION nestjs_async.durable_job_changed();
ALTER TABLE nestjs_async.durable_jobs ENABLE ALWAYS TRIGGER durable_job_updated;
