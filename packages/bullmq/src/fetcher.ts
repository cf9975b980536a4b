import { clearTimeout, setTimeout } from 'node:timers';
import type { Job } from 'bullmq';
import { nextTurn } from 'nestjs-async/internal';
import type { Session } from './redis/session.js';
import { completeTicket, NO_LOCK, type TicketData } from './tickets.js';

/** For how many milliseconds completions wait for the next fetch, to share its commands. */
const COMPLETION_WAIT = 100;

/** Redis works on one slice of a fetch while this process prepares the next. */
const SLICE = 32;

export interface FetchedTicket {
  readonly id: string;
  readonly name: string;
  readonly data: TicketData;
}

/**
 * Takes tickets from BullMQ, and completes them. BullMQ can do one of each in a single command.
 * A completion is in no hurry, since the job's record has the outcome already.
 */
export class Fetcher {
  readonly #completed = new Map<string, { ids: string[]; timer: NodeJS.Timeout }>();
  #flushing: Promise<unknown> | undefined;

  constructor(
    private readonly use: <Value>(work: (session: Session) => Promise<Value>) => Promise<Value>,
    private readonly onTrouble: (error: unknown) => void,
  ) {}

  complete(queue: string, id: string): void {
    const waiting = this.#completed.get(queue);
    if (waiting) return void waiting.ids.push(id);
    const timer = setTimeout(() => void this.flush([queue]), COMPLETION_WAIT);
    this.#completed.set(queue, { ids: [id], timer });
  }

  async fetch(queue: string, count: number): Promise<FetchedTicket[]> {
    const slices = [];
    for (let left = count; left > 0; left -= SLICE) {
      const slice = this.#fetchSlice(queue, Math.min(left, SLICE));
      slices.push(slice);
      if (left > SLICE) await Promise.race([slice, nextTurn()]);
    }
    return (await Promise.all(slices)).flat();
  }

  async #fetchSlice(queue: string, count: number): Promise<FetchedTicket[]> {
    const waiting = this.#completed.get(queue);
    waiting?.timer.refresh();
    const completed = waiting?.ids.splice(0, count) ?? [];
    const tickets = await this.use((session) => {
      const worker = session.worker(queue);
      const fetchOne = async (id: string | undefined): Promise<FetchedTicket | undefined> => {
        const next = id === undefined ? undefined : await completeTicket(session, queue, id, true);
        if (!next?.[0]) {
          const job: Job | undefined = await worker.getNextJob(NO_LOCK, { block: false });
          return job as FetchedTicket | undefined;
        }
        const [{ name, data }, nextId] = next as [{ name: string; data: string }, string];
        return { id: nextId, name, data: JSON.parse(data) as TicketData };
      };
      return Promise.all(Array.from({ length: count }, (_, index) => fetchOne(completed[index])));
    });
    return tickets.filter((ticket) => ticket !== undefined);
  }

  /** It never rejects. A ticket that stays active is found by a later audit. */
  async flush(queues = [...this.#completed.keys()]): Promise<void> {
    const left = queues.flatMap((queue) => {
      const { ids, timer } = this.#completed.get(queue)!;
      clearTimeout(timer);
      this.#completed.delete(queue);
      return ids.map((id) => ({ queue, id }));
    });
    if (left.length > 0)
      this.#flushing = this.use((session) =>
        Promise.all(left.map(({ queue, id }) => completeTicket(session, queue, id, false))),
      ).catch(this.onTrouble);
    await this.#flushing;
  }
}
