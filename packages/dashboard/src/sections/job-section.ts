import { BadRequestException, ConflictException, NotFoundException } from '@nestjs/common';
import type { DurableJobs, JobFilter, JobRecord, JobState } from 'nestjs-async/durable';
import type { SharedReads } from '../shared-reads.js';
import type { Formatter } from '../text.js';
import { JobRows } from './job-rows.js';
import type { Handler, PageView, Query, Section } from './section.js';

const JOBS_PER_PAGE = 20;

const FILTER_FIELDS = ['queue', 'name', 'state', 'tag', 'error', 'since', 'until'];

/** By the name of the method of `DurableJobs`: the states that it acts on, and why it may not. */
const ACTIONS = {
  retry: {
    states: ['dead'],
    refusal: 'That job is no longer a dead letter, or a newer job has its key.',
  },
  promote: { states: ['delayed'], refusal: 'That job is no longer delayed.' },
  cancel: { states: ['waiting', 'delayed', 'running'], refusal: 'That job has already ended.' },
  delete: {
    states: ['waiting', 'delayed', 'completed', 'dead', 'cancelled'],
    refusal: 'That job is running, or was already deleted.',
  },
} satisfies Record<string, { states: JobState[]; refusal: string }>;

type Action = keyof typeof ACTIONS;

interface Found {
  readonly items: JobRecord[];
  readonly next?: string;
  readonly isById?: boolean;
}

/** `DurableJobs` checks the values. */
function filterOf(query: Query): JobFilter {
  const entries = FILTER_FIELDS.map((field) => [field, query.optional(field)?.trim()]);
  return Object.fromEntries(entries.filter(([, value]) => value)) as JobFilter;
}

/** The job explorer: lists, one job's view, and the actions on one job or on all that match. */
export function jobSection(jobs: DurableJobs, formatter: Formatter, reads: SharedReads): Section {
  const rows = new JobRows(jobs, formatter);

  /** An id finds its job whatever the rest of the filter is. Any other text is a tag. */
  async function find(filter: JobFilter, after: string | undefined): Promise<Found> {
    const byId = filter.tag && (await jobs.get(filter.tag));
    if (byId) return { items: [byId], isById: true };
    return jobs.list({ ...filter, after, limit: JOBS_PER_PAGE });
  }

  async function readJob(id: string): Promise<object> {
    const job = await jobs.get(id);
    if (job) return rows.details(job);
    throw new NotFoundException('There is no such job. It was deleted, or is no longer kept.');
  }

  function actionsFor(action: Action): [string, Handler][] {
    const onOne: Handler = async (query) => {
      if (!(await jobs[action](query.text('id')))) {
        throw new ConflictException(ACTIONS[action].refusal);
      }
    };
    const onAll: Handler = async (query) => {
      const filter = filterOf(query);
      // The page adds `until` to every filter, so it alone narrows nothing.
      if (Object.keys(filter).every((field) => field === 'until')) {
        throw new BadRequestException('The filter is empty.');
      }
      return { count: await jobs[`${action}All`](filter) };
    };
    return [
      [`${action}-job`, onOne],
      [`${action}-jobs`, onAll],
    ];
  }

  /** The action is then sent with the same `until`, so that it spares jobs which came after the count. */
  function previewFor(action: Action): [string, Handler] {
    const preview: Handler = async (query) => {
      const filter = { until: new Date().toISOString(), ...filterOf(query) };
      const wanted = String(filter.state ?? '').toLowerCase();
      const state = ACTIONS[action].states.filter((each) => !wanted || each === wanted);
      const count = state.length > 0 ? await jobs.count({ ...filter, state }) : 0;
      return { count, until: filter.until };
    };
    return [`count-to-${action}`, preview];
  }

  const actions = Object.keys(ACTIONS) as Action[];
  return {
    views: {
      async jobs(query): Promise<PageView<object>> {
        const filter = filterOf(query);
        const key = JSON.stringify(['jobs', filter, query.after]);
        const { answer, readAt } = await reads.scan(key, () => find(filter, query.after));
        const items = await Promise.all(answer.items.map((job) => rows.row(job)));
        return { next: undefined, ...answer, items, readAt, now: Date.now() };
      },
      async 'job-count'(query) {
        const filter = filterOf(query);
        const key = JSON.stringify(['job-count', filter]);
        return { count: (await reads.scan(key, () => jobs.count(filter))).answer };
      },
      async job(query) {
        const id = query.text('id');
        return { job: await reads.get(`job ${id}`, () => readJob(id)), now: Date.now() };
      },
      ...Object.fromEntries(actions.map(previewFor)),
    },
    actions: Object.fromEntries(actions.flatMap(actionsFor)),
  };
}
