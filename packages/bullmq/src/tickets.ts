import type { Job, JobsOptions } from 'bullmq';
import { formatError, type ErrorDescription } from 'nestjs-async/internal/codec';
import { isConnectionFailure } from './redis/connection.js';
import type { Session } from './redis/session.js';

interface Issue {
  readonly action: 'issue';
  readonly version: number;
  readonly name: string;
  readonly classes?: string[];
  readonly tags?: string[];
  readonly priority: number;
  readonly attempt: number;
  readonly delay?: number;
  readonly isParked?: boolean;
  /** There is no earlier ticket to remove. */
  readonly isNew?: boolean;
  /** It goes before the others of its priority. */
  readonly isFirst?: boolean;
}

/**
 * A ticket is the BullMQ job that stands in line for one of ours, under the same id. Our record
 * decides what happens to the job, so a ticket that is late or handed out twice does no harm.
 */
export type Ticket = { readonly id: string; readonly queue: string } & (
  | Issue
  | { readonly action: 'remove' | 'complete' }
  | { readonly action: 'fail'; readonly error?: string }
);

/** Bull Board shows it, so it has no arguments, which may hold secrets. */
export interface TicketData {
  readonly attempt: number;
  readonly tags?: string[];
  readonly classes?: string[];
}

/** With this token BullMQ takes no lock. Our lease, which is in the record, replaces it. */
export const NO_LOCK = '0';

/** A ticket that comes up before its job's time is put back. */
const LONGEST_DELAY = 365 * 24 * 3_600_000;

function toBullJob(ticket: Ticket & Issue): { name: string; data: TicketData; opts: JobsOptions } {
  const { id, name, attempt, tags, classes } = ticket;
  const delay = Math.min(ticket.isParked ? Infinity : (ticket.delay ?? 0), LONGEST_DELAY);
  return {
    name,
    data: { attempt, tags, classes },
    opts: { jobId: id, priority: bullPriority(ticket.priority), delay: Math.max(0, delay) },
  };
}

/** In BullMQ the lowest goes first, from 1 up. */
function bullPriority(priority: number): number {
  return 1_000_001 - priority;
}

async function issue(session: Session, name: string, tickets: (Ticket & Issue)[]): Promise<void> {
  const queue = session.queue(name);
  await Promise.all(tickets.filter(({ isNew }) => !isNew).map(({ id }) => queue.remove(id)));
  const jobs = await queue.addBulk(tickets.map(toBullJob));
  const first = jobs.filter((_, index) => tickets[index]?.isFirst);
  await Promise.all(
    first.map((job) =>
      job.changePriority({ priority: job.priority, lifo: true }).catch(ignoreRefusal),
    ),
  );
}

function errorOf(json: string | undefined): Error {
  const description = JSON.parse(json ?? '{"name":"Error","message":""}') as ErrorDescription;
  return Object.assign(new Error(description.message), { stack: formatError(description) });
}

function handleOn(session: Session, queue: string, id: string): Job {
  return new session.bull.Job(session.queue(queue), '', {}, {}, id);
}

/** BullMQ refuses to move a ticket that someone else has moved. It is put right when it comes up. */
function ignoreRefusal(error: Error): undefined {
  if (isConnectionFailure(error)) throw error;
}

/** With `fetchesNext`, it gives the fields and the id of the next ticket, if there is one. */
export function completeTicket(
  session: Session,
  queue: string,
  id: string,
  fetchesNext: boolean,
): Promise<unknown[] | void> {
  return handleOn(session, queue, id)
    .moveToCompleted(null, NO_LOCK, fetchesNext)
    .catch(ignoreRefusal);
}

/** Makes BullMQ match, but for completions, which are the `Fetcher`'s. Doing it again does no harm. */
export async function applyTickets(session: Session, tickets: readonly Ticket[]): Promise<void> {
  const steps: Promise<unknown>[] = [];
  const issues = new Map<string, (Ticket & Issue)[]>();
  for (const ticket of tickets) {
    if (ticket.action === 'issue') {
      const ofQueue = issues.get(ticket.queue) ?? [];
      ofQueue.push(ticket);
      issues.set(ticket.queue, ofQueue);
    } else if (ticket.action === 'remove') {
      steps.push(session.queue(ticket.queue).remove(ticket.id));
    } else if (ticket.action === 'fail') {
      const job = handleOn(session, ticket.queue, ticket.id);
      steps.push(job.moveToFailed(errorOf(ticket.error), NO_LOCK, false).catch(ignoreRefusal));
    }
  }
  for (const [queue, ofQueue] of issues) steps.push(issue(session, queue, ofQueue));
  await Promise.all(steps);
}
