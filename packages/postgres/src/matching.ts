import { invalidOption } from 'nestjs-async/internal';
import { isFinished } from 'nestjs-async/internal/engine';
import type { ListRequest, PageRequest, StoredJobFilter } from 'nestjs-async/internal/engine';

/** A query is made for each filter, so that every field that is given can use its index. */
export interface Query {
  readonly text: string;
  readonly values: readonly unknown[];
}

/** SQL for the place of a row in a list that is ordered by this time. */
export const positionSql = (time: string): string =>
  `(extract(epoch FROM ${time}) * 1000000)::bigint || '-' || seq`;

/** SQL for the time and the seq of the place after which a page begins. */
export function readPosition({ after }: PageRequest): string | undefined {
  if (after === undefined) return undefined;
  const [, micros, seq] = /^(\d{1,16})-(\d{1,18})$/.exec(after) ?? [];
  if (!seq) throw invalidOption('after', "the 'next' of an earlier page", after);
  return `('epoch'::timestamptz + ${micros} * interval '1 microsecond', ${seq})`;
}

/**
 * The `id`, `created_at` and `seq` of the jobs that match: with a page, that page's and one more.
 *
 * Both tables are indexed by method and state, and then by time. So the query finds the methods
 * that have jobs, one probe for each, and reads only as many of each as a page can hold.
 */
export function matchingQuery(schema: string, filter: StoredJobFilter, page?: ListRequest): Query {
  const values: unknown[] = [];
  const value = (given: unknown, type: string): string => `$${values.push(given)}::${type}`;
  const text = (given: string | undefined): string | undefined =>
    given === undefined ? undefined : value(given, 'text');
  const time = (given: number | undefined): string | undefined =>
    given === undefined ? undefined : `to_timestamp(${value(given / 1000, 'float8')})`;
  const all = (...conditions: (string | undefined | false)[]): string =>
    conditions.filter(Boolean).join(' AND ') || 'true';

  const { states } = filter;
  const names = [filter.name ?? []].flat().map(text);
  const tags = [filter.tag ?? []].flat().map(text);
  const [queue, error, parent] = [filter.queue, filter.error, filter.parent].map(text);
  const [since, until, finishedBefore] = [filter.since, filter.until, filter.finishedBefore].map(
    time,
  );
  const [beyond, direction] = page?.order === 'oldest' ? ['>', 'ASC'] : ['<', 'DESC'];
  const position = page && readPosition(page);
  const order = `ORDER BY created_at ${direction}, seq ${direction}`;
  const first = page ? `${order} LIMIT ${page.limit + 1}` : 'OFFSET 0';

  // Unlike `@>`, this leads the planner to no index.
  const hasTags = all(...tags.map((tag) => `${tag} = ANY (tags)`));
  const ofMethod = all(
    queue && `queue || '' = ${queue}`,
    names.length > 0 && `name || '' IN (${names.join()})`,
  );
  const inStates = `= ANY (${value(states, 'text[]')})`;
  const common = all(
    error && `error->>'name' = ${error}`,
    since && `created_at >= ${since}`,
    until && `created_at < ${until}`,
    position && `(created_at, seq) ${beyond} ${position}`,
    parent && hasTags,
  );
  const unfinished = (where: string, rest = first): string => `
    (SELECT id, created_at, seq FROM ${schema}.durable_jobs
      WHERE ${where} AND stage <> 'stopping' AND ${common} AND ${ofMethod}
        AND ${schema}.durable_state(stage, run_at, started_at) ${inStates} ${rest})`;
  const finished = (where: string, rest = first): string => `
    (SELECT id, created_at, seq FROM ${schema}.durable_history
      WHERE ${where} AND ${common} AND ${ofMethod} AND state || '' ${inStates} AND coalesce(expires_at > now(), true)
        AND ${all(finishedBefore && `created_at < ${finishedBefore} AND finished_at + '0' < ${finishedBefore}`)} ${rest})`;
  // Only a group whose own first job is on the page can have any job on it.
  const ofGroups = (groups: string, jobsOf: (rest?: string) => string): string => {
    const leading = `SELECT g.* FROM (${groups} OFFSET 0) g, LATERAL ${jobsOf(`${order} LIMIT 1`)} j ${first}`;
    return `SELECT j.* FROM (${page ? leading : `${groups} OFFSET 0`}) g, LATERAL ${jobsOf()} j`;
  };

  const inJobs: string[] = [];
  const inHistory: string[] = [];
  if (parent) {
    const group = text(filter.group);
    // The `|| ''` picks the index by group.
    const links = group
      ? `parent_id || '' = ${parent} AND group_name = ${group}`
      : `parent_id = ${parent}`;
    const children = `(SELECT DISTINCT job_id FROM ${schema}.durable_children WHERE ${links}) c`;
    inJobs.push(`SELECT j.* FROM ${children}, LATERAL ${unfinished('id = c.job_id')} j`);
    inHistory.push(`SELECT j.* FROM ${children}, LATERAL ${finished('id = c.job_id')} j`);
  } else if (tags.length > 0) {
    inJobs.push(unfinished(`worker IS NULL AND tags @> ARRAY[${tags.join()}]`));
    inJobs.push(unfinished(`worker IS NOT NULL AND ${hasTags}`));
    inHistory.push(finished(`tags @> ARRAY[${tags.join()}]`));
  } else {
    const stages = all(
      !states.includes('waiting') && `g.stage <> 'ready'`,
      !states.includes('delayed') && `g.stage <> 'delayed'`,
    );
    const kinds = distinctSql(`${schema}.durable_jobs`, 'worker IS NULL', ['kind', 'stage']);
    if (states.includes('waiting') || states.includes('delayed')) {
      const groups = `SELECT * FROM ${kinds} g WHERE ${ofMethod} AND ${stages}`;
      inJobs.push(
        ofGroups(groups, (rest) =>
          unfinished('worker IS NULL AND kind = g.kind AND stage = g.stage', rest),
        ),
      );
    }
    if (!states.includes('delayed'))
      inJobs.push(unfinished(`stage = 'delayed' AND run_at <= now()`));
    inJobs.push(unfinished('worker IS NOT NULL'));

    const history = `${schema}.durable_history`;
    const named = names.map((name) => distinctSql(history, `name = ${name}`, ['queue', 'state']));
    const methods =
      named.length > 0
        ? `(${named.join(' UNION ALL ')})`
        : distinctSql(history, 'true', ['name', 'queue', 'state']);
    const groups = `SELECT * FROM ${methods} g WHERE ${ofMethod} AND state ${inStates}`;
    inHistory.push(
      ofGroups(groups, (rest) =>
        finished('name = g.name AND queue = g.queue AND state = g.state', rest),
      ),
    );
  }

  // Each branch stays, so that every value is used. The planner drops one that is false.
  const branches = [
    ...inJobs.map((sql) => [sql, !finishedBefore && !states.every(isFinished)] as const),
    ...inHistory.map((sql) => [sql, states.some(isFinished)] as const),
  ].map(([sql, isWanted]) => `SELECT * FROM (${sql}) branch WHERE ${isWanted}`);
  return { text: `${branches.join('\nUNION ALL\n')} ${first}`, values };
}

/** One row for each value of the leading columns of an index, with one probe for each. */
function distinctSql(table: string, where: string, columns: readonly string[]): string {
  const key = columns.join(', ');
  const select = `SELECT ${[...new Set([...columns, 'queue', 'name'])].join(', ')} FROM ${table} WHERE ${where}`;
  const previous = columns.map((column) => `found.${column}`).join(', ');
  return `(
    WITH RECURSIVE found AS (
      (${select} ORDER BY ${key} LIMIT 1)
      UNION ALL
      SELECT next.* FROM found, LATERAL (${select} AND (${key}) > (${previous}) ORDER BY ${key} LIMIT 1) next)
    SELECT * FROM found)`;
}
