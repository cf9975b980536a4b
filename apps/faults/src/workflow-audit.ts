import { inspect, isDeepStrictEqual } from 'node:util';
import type { JobFilter } from 'nestjs-async/durable';
import type { Audit } from './figures.js';
import { APPROVERS, isFulfilled, isOutOfStock, PARCELS } from './fulfilment.js';
import { shelfOf, WORKFLOW, type Report } from './fulfilment.js';
import { UNFINISHED } from './job-store.js';
import { query } from './postgres-server.js';
import type { Records } from './records.js';
import { say } from './support.js';

const LEFT: JobFilter = { name: WORKFLOW, state: [...UNFINISHED, 'dead', 'cancelled'] };
const MOST_SHOWN = 3;

/** What one workflow has told the gateway, in the order of arrival. */
class Story {
  constructor(
    readonly customer: string,
    private readonly reports: readonly Report[],
    /** Undefined where no step is atomic. */
    readonly bookings: number | undefined,
  ) {}

  of(event: Report['event']): Report[] {
    return this.reports.filter((report) => report.event === event);
  }

  get hasEnded(): boolean {
    return this.of('shipped').length + this.of('refused').length > 0;
  }

  get isWrong(): boolean {
    if (this.bookings === 0) return true;
    if (isOutOfStock(this.customer)) return this.of('shipped').length > 0;
    const papers = [shelfOf(this.customer), ...APPROVERS];
    return (
      this.of('refused').length + this.of('released').length > 0 ||
      this.of('shipped').some(({ value }) => !isDeepStrictEqual(value, papers))
    );
  }

  get hasMissedUndo(): boolean {
    const isReleased = this.#before('refused').some(
      ({ event, value }) => event === 'released' && value === shelfOf(this.customer),
    );
    return this.of('refused').length > 0 && !isReleased;
  }

  /** A step or a child may run again, but only under its first id. */
  get isMisjoined(): boolean {
    const packed = this.#before('joined').filter(({ event }) => event === 'packed');
    const idsOf = (event: Report['event']): number =>
      new Set(this.of(event).map(({ taskId }) => taskId)).size;
    return (
      new Set(packed.map(({ value }) => value)).size !== PARCELS ||
      this.of('joined').some(({ value }) => value !== PARCELS) ||
      idsOf('joined') !== 1 ||
      idsOf('packed') !== PARCELS
    );
  }

  #before(event: Report['event']): Report[] {
    return this.reports.slice(0, this.reports.indexOf(this.of(event)[0]!));
  }
}

/** Holds the workflow of each committed order against what it should have done. */
export async function auditWorkflows({ engine, database, calls, jobs }: Records): Promise<Audit> {
  const hasBookings = engine === 'PostgreSQL';
  const orders = await query<{ customer: string; bookings: number }>(
    database,
    `SELECT customer, count(bookings)::int AS bookings
       FROM orders LEFT JOIN bookings USING (customer) WHERE customer <> 'past' GROUP BY customer`,
  );
  const reports = calls.filter(({ kind }) => kind === 'step') as unknown as Report[];
  const stories = orders
    .filter(({ customer }) => isFulfilled(customer))
    .map(({ customer, bookings }) => {
      const own = reports.filter((report) => report.customer === customer);
      return new Story(customer, own, hasBookings ? bookings : undefined);
    });
  const ended = stories.filter(({ hasEnded }) => hasEnded);
  const count = (fits: (story: Story) => boolean): number => ended.filter(fits).length;
  // One that is lost is in no state, and one can get stuck after its last step.
  const unfinished = Math.max(stories.length - ended.length, await jobs.count(LEFT));
  if (unfinished > 0) {
    // The stores are gone after the run, and the fault may not strike again.
    const customers = stories.filter(({ hasEnded }) => !hasEnded).map(({ customer }) => customer);
    const shown = { customers, workflows: await jobs.describe(LEFT, MOST_SHOWN) };
    say(`Workflows are unfinished: ${inspect(shown, { depth: 6 })}`);
  }

  return {
    figures: {
      unfinished,
      wrong: count(({ isWrong }) => isWrong),
      ...(hasBookings && { rebooked: count(({ bookings }) => bookings! > 1) }),
      unreleased: count(({ hasMissedUndo }) => hasMissedUndo),
      misjoined: count(({ isMisjoined }) => isMisjoined),
    },
    evidence: {
      'workflows that ended': ended.length,
      'workflows that were undone': count((story) => story.of('released').length > 0),
    },
  };
}
