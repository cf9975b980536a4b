import { BadRequestException, NotFoundException } from '@nestjs/common';
import type { DurableJobs, JobFilter, JobState } from 'nestjs-async/durable';
import { MAX_PAGE_LIMIT } from 'nestjs-async/internal';
import type { SharedReads } from '../shared-reads.js';
import type { Formatter } from '../text.js';
import { JobRows } from './job-rows.js';
import { filterOf, findJobs, unlessMisnamed } from './job-search.js';
import type { Handler, PageView, Query, Section } from './section.js';
import { liveWorkers } from './worker-section.js';

const ACTIONS = ['retry', 'cancel', 'delete'] as const;

/**
 * The jobs that the operator has agreed to, as they were then. A dead letter that was retried and
 * has died again is in the same state, but has finished later.
 */
export function confirmedJobs(query: Query): JobFilter {
  const finishedAt = query.optional('finishedAt');
  return {
    ids: query.list('id'),
    state: query.list('state') as JobState[],
    ...(finishedAt && { finishedBefore: new Date(Date.parse(finishedAt) + 1) }),
  };
}

/** The job explorer: lists, one job's view, and the actions on jobs. */
export function jobSection(jobs: DurableJobs, formatter: Formatter, reads: SharedReads): Section {
  const rows = new JobRows(jobs, formatter);

  async function readJob(id: string): Promise<object> {
    const [job, workers] = await Promise.all([jobs.get(id), liveWorkers(jobs, reads)]);
    if (job) return rows.details(job, workers);
    throw new NotFoundException('There is no such job. It was deleted, or is no longer kept.');
  }

  /**
   * What a bulk action is about. The page keeps it and sends it back in parts, since behind a load
   * balancer another process may get the action.
   */
  async function readSelection(query: Query): Promise<object> {
    const filter = filterOf(query);
    if (Object.keys(filter).length === 0) throw new BadRequestException('The filter is empty.');
    const state = query.list('among') as JobState[];
    const page = await jobs.list({ ...filter, state, after: query.after, limit: MAX_PAGE_LIMIT });
    const items = page.items.map(({ id, state, waitingFor, finishedAt, isWorkflow }) => {
      return { id, state, waitingFor, finishedAt, isWorkflow };
    });
    return { items, next: page.next };
  }

  /** A workflow that was shown in a backoff may be in a sleep by now, and is `delayed` in both. */
  async function promote(query: Query): Promise<object> {
    const filter = confirmedJobs(query);
    const { items } = await jobs.list({ ...filter, limit: MAX_PAGE_LIMIT });
    const workflows = new Set(items.filter(({ isWorkflow }) => isWorkflow).map(({ id }) => id));
    const plain = new Set(items.filter(({ isWorkflow }) => !isWorkflow).map(({ id }) => id));
    // In the page's order, which is the oldest first.
    const ids = query.list('id').filter((id) => plain.has(id));
    let count = ids.length > 0 ? await jobs.promoteAll({ ...filter, ids }) : 0;
    for (const id of query.list('id')) {
      if (workflows.has(id) && (await jobs.promote(id, { sleep: false }))) count++;
    }
    return { count };
  }

  const actions = ACTIONS.map((action): [string, Handler] => [
    `${action}-jobs`,
    async (query) => ({ count: await jobs[`${action}All`](confirmedJobs(query)) }),
  ]);

  return {
    views: {
      async jobs(query): Promise<PageView<object>> {
        const filter = filterOf(query);
        const key = JSON.stringify(['jobs', filter, query.after]);
        const { answer, readAt } = await reads.scan(key, () => findJobs(jobs, filter, query.after));
        const items = await Promise.all(answer.items.map((job) => rows.row(job)));
        return { ...answer, next: answer.next, items, readAt, now: Date.now() };
      },
      async 'job-count'(query) {
        const filter = filterOf(query);
        const key = JSON.stringify(['job-count', filter]);
        const { answer = 0 } = await reads.scan(key, () => unlessMisnamed(jobs.count(filter)));
        return { count: answer };
      },
      async job(query) {
        const id = query.text('id');
        return { job: await reads.get(`job ${id}`, () => readJob(id)), now: Date.now() };
      },
      selection: readSelection,
    },
    actions: { ...Object.fromEntries(actions), 'promote-jobs': promote },
  };
}
