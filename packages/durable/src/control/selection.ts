import { invalidOption, MAX_PAGE_LIMIT } from 'nestjs-async/internal';
import { labelsFor, type JobReader, type ListRequest } from 'nestjs-async/internal/engine';
import type { Page, StoredJob, StoredJobFilter } from 'nestjs-async/internal/engine';
import type { JobFacts } from '../enqueue/uncommitted.js';
import type { Subjects } from '../outbox/relay.js';

/** An engine knows no filter by ids. Those jobs are read, and matched here. */
export interface Selection extends StoredJobFilter {
  readonly ids?: readonly string[];
}

const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;

const asGenerated = (id: string): string => id.trim().toLowerCase();

export const subjectsOfIds = (ids: readonly string[]): Subjects => [
  ...new Set([...ids, ...ids.map(asGenerated)]),
];

export function subjectsOf(selection: Selection): Subjects {
  return selection.ids ? subjectsOfIds(selection.ids) : labelsFor(selection);
}

/** People paste a generated id with spaces or in capitals. An id that a caller chose may have those. */
export async function spellingOf(reader: JobReader, id: string): Promise<string> {
  const generated = asGenerated(id);
  if (generated === id || !UUID.test(generated)) return id;
  const [exact] = await reader.get([id]);
  return exact ? id : generated;
}

/** One for each id, and `undefined` for a job that is no longer kept. */
export async function findJobs(
  reader: JobReader,
  ids: readonly string[],
  withCall?: boolean,
): Promise<(StoredJob | undefined)[]> {
  const jobs = ids.length > 0 ? await reader.get(ids, { withCall }) : [];
  return jobs.map((job) => (job?.isExpired ? undefined : job));
}

/** What an engine does with a filter, for one job. */
export function isMatch(job: JobFacts, filter: StoredJobFilter): boolean {
  const { queue = job.queue, name = job.name, parent = job.parent, tag = [], error } = filter;
  const { since = -Infinity, until = Infinity, finishedBefore } = filter;
  return (
    filter.states.includes(job.state) &&
    job.queue === queue &&
    [name].flat().includes(job.name) &&
    job.parent === parent &&
    job.createdAt >= since &&
    job.createdAt < until &&
    [tag].flat().every((each) => job.tags.includes(each)) &&
    (error === undefined || job.error?.name === error) &&
    (finishedBefore === undefined || (job.finishedAt ?? Infinity) < finishedBefore)
  );
}

export async function* idPages(
  reader: JobReader,
  filter: StoredJobFilter,
  order: ListRequest['order'],
): AsyncGenerator<string[]> {
  let after: string | undefined;
  do {
    const page = await reader.listIds(filter, { limit: MAX_PAGE_LIMIT, after, order });
    if (page.items.length > 0) yield [...page.items];
    after = page.next;
  } while (after !== undefined);
}

/** `JobReader.list` for a selection. With ids, a position is a job's time and its place among them. */
export async function listJobs(
  reader: JobReader,
  selection: Selection,
  request: ListRequest,
): Promise<Page<StoredJob>> {
  if (!selection.ids) return reader.list(selection, request);
  const { limit, after, order, withCall } = request;
  if (after !== undefined && !/^\d{16}\.\d{4}$/.test(after)) {
    throw invalidOption('list.after', 'the next of an earlier page', after);
  }
  const ids: string[] = [];
  for (const id of selection.ids) ids.push(await spellingOf(reader, id));
  const found = new Map<string, { job: StoredJob; position: string }>();
  (await findJobs(reader, ids)).forEach((job, index) => {
    if (!job || !isMatch(job, selection)) return;
    const time = String(Math.floor(job.createdAt)).padStart(16, '0');
    found.set(job.id, { job, position: `${time}.${String(index).padStart(4, '0')}` });
  });
  const isBefore = (a: string, b: string): boolean => (order === 'oldest' ? a < b : a > b);
  const rest = [...found.values()]
    .filter(({ position }) => after === undefined || isBefore(after, position))
    .sort((a, b) => (isBefore(a.position, b.position) ? -1 : 1));
  const next = rest.length > limit ? rest[limit - 1]!.position : undefined;
  const jobs = rest.slice(0, limit).map(({ job }) => job);
  if (!withCall) return { items: jobs, next };
  const withCalls = await findJobs(
    reader,
    Array.from(jobs, ({ id }) => id),
    true,
  );
  return { items: withCalls.filter((job) => job !== undefined), next };
}
