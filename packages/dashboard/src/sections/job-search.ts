import { BadRequestException } from '@nestjs/common';
import type { DurableJobs, JobFilter, JobQuery, JobRecord, JobState } from 'nestjs-async/durable';
import { INEXACT_JOB_NAME, MAX_PAGE_LIMIT } from 'nestjs-async/internal';
import type { Query } from './section.js';

const JOBS_PER_PAGE = 20;
const SUGGESTIONS = 6;

const FILTER_FIELDS = [
  'queue',
  'name',
  'state',
  'tag',
  'error',
  'since',
  'until',
  'parent',
  'join',
];

/** The order in which the children of a workflow are listed. */
const FAILED_FIRST: JobState[][] = [
  ['dead'],
  ['cancelled'],
  ['waiting', 'delayed', 'running'],
  ['completed'],
];

/** The fields of a filter that are typed by hand. */
type Typed = Partial<Record<'tag' | 'name' | 'error', string>>;

export type PageFilter = Omit<JobFilter, keyof Typed> & Typed & Pick<JobQuery, 'join'>;

export interface Found {
  readonly items: readonly JobRecord[];
  readonly next?: string | undefined;
  /** Set if the items are not those of the filter, so that no bulk action fits them. */
  readonly foundBy?: 'id' | 'likeness';
  /** Exact spellings of what was typed. */
  readonly suggestions?: Typed[];
}

/** `DurableJobs` checks the values. */
export function filterOf(query: Query): PageFilter {
  const entries = FILTER_FIELDS.map((field) => [field, query.optional(field)?.trim()]);
  return Object.fromEntries(entries.filter(([, value]) => value)) as PageFilter;
}

/** `DurableJobs` refuses a name that is only close to a method's. Here it just finds nothing. */
export async function unlessMisnamed<Answer>(read: Promise<Answer>): Promise<Answer | undefined> {
  try {
    return await read;
  } catch (error) {
    if ((error as { code?: unknown } | undefined)?.code === INEXACT_JOB_NAME) return undefined;
    throw error;
  }
}

/** One page of jobs. An id in the place of a tag finds its job, whatever the rest of the filter is. */
export async function findJobs(
  jobs: DurableJobs,
  filter: PageFilter,
  after: string | undefined,
): Promise<Found> {
  const byId = filter.tag && (await jobs.get(filter.tag));
  if (byId) return { items: [byId], foundBy: 'id' };
  const reading: Promise<Found> =
    filter.parent && !filter.state
      ? listFailedFirst(jobs, filter, after)
      : jobs.list({ ...filter, after, limit: JOBS_PER_PAGE });
  const page = (await unlessMisnamed(reading)) ?? { items: [] };
  const isTyped = (filter.tag ?? filter.name ?? filter.error) !== undefined;
  return page.items.length === 0 && !after && isTyped ? findAlike(jobs, filter) : page;
}

/** A position is an index of `FAILED_FIRST`, a colon, and the position among those jobs. */
async function listFailedFirst(jobs: DurableJobs, filter: JobFilter, after = '0:'): Promise<Found> {
  if (!/^\d:/.test(after)) throw new BadRequestException("'after' must be a page's 'next'.");
  const items: JobRecord[] = [];
  let position = after.slice(2) || undefined;
  for (let part = Number(after[0]); part < FAILED_FIRST.length; part++) {
    const room = JOBS_PER_PAGE - items.length;
    const state = FAILED_FIRST[part]!;
    const page = await jobs.list({ ...filter, state, after: position, limit: room || 1 });
    if (room === 0 && page.items.length > 0) return { items, next: `${part}:` };
    items.push(...page.items);
    if (page.next) return { items, next: `${part}:${page.next}` };
    position = undefined;
  }
  return { items };
}

/** The store matches only whole values, so the latest jobs are read and compared here. */
async function findAlike(jobs: DurableJobs, filter: PageFilter): Promise<Found> {
  const { tag, name, error, ...rest } = filter;
  const samples: JobFilter[] = [rest];
  if (!rest.state) samples.push({ ...rest, state: 'dead' });
  if (tag) samples.push({ ...rest, tag: tag.toLowerCase() });
  const pages = await Promise.all(
    samples.map((sample) => jobs.list({ ...sample, limit: MAX_PAGE_LIMIT })),
  );
  const latest = new Map(pages.flatMap(({ items }) => items).map((job) => [job.id, job]));

  const matchesBy = (isAlike: Likeness): { job: JobRecord; spelling: Typed }[] =>
    [...latest.values()].flatMap((job) => {
      const spelling = spellingIn(job, { tag, name, error }, isAlike);
      return spelling ? { job, spelling } : [];
    });
  const whole = matchesBy((value, typed) => plain(value) === plain(typed));
  const matches = whole.length > 0 ? whole : matchesBy(isPart);
  const spellings = new Map(matches.map(({ spelling }) => [JSON.stringify(spelling), spelling]));
  return {
    items: matches.slice(0, JOBS_PER_PAGE).map(({ job }) => job),
    foundBy: 'likeness',
    suggestions: [...spellings.values()].slice(0, SUGGESTIONS),
  };
}

type Likeness = (value: string, typed: string) => boolean;

/** Without case, spaces, and the dots that the list prints before a short id. */
const plain = (text: string): string => text.toLowerCase().replace(/^(…|\.{3})|\s/g, '');

const isPart: Likeness = (value, typed) => plain(value).includes(plain(typed));

/** How the job spells each thing that was typed, if it has them all. */
function spellingIn(job: JobRecord, typed: Typed, isAlike: Likeness): Typed | undefined {
  const spelling: Typed = {};
  if (typed.name) {
    if (!isAlike(job.name, typed.name)) return undefined;
    spelling.name = job.name;
  }
  if (typed.error) {
    const texts = job.error ? [job.error.name, job.error.message] : [];
    if (!texts.some((text) => isAlike(text, typed.error!))) return undefined;
    spelling.error = job.error!.name;
  }
  if (!typed.tag) return spelling;

  // This is the page's first field, so people type anything in it.
  const text = typed.tag;
  const tag = job.tags.find((each) => isAlike(each, text));
  if (tag) return { ...spelling, tag };
  if (plain(text).length >= 8 && isPart(job.id, text)) return { tag: job.id };
  if (isAlike(job.name, text)) return { ...spelling, name: job.name };
  if (job.error && isAlike(job.error.name, text)) return { ...spelling, error: job.error.name };
  return undefined;
}
