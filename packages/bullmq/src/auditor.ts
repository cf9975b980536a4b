import { BATCH } from './lua/prelude.js';
import type { Store } from './store.js';

/** Longer than a healthy worker takes between fetching a ticket and claiming its job. */
const AUDIT_INTERVAL = 2000;

/**
 * Repairs a queue whose jobs wait while BullMQ has nothing to hand out. That follows a crash
 * between a command of BullMQ's and one of ours, or a change that someone has made in Bull Board.
 */
export class Auditor {
  /** For each queue, the jobs that looked stranded in the last audit, with their versions. */
  #suspects = new Map<string, Record<string, number>>();
  #auditedAt = performance.now();

  constructor(private readonly store: Store) {}

  /** Takes the queues that have ready jobs and are not paused. Does nothing if it is too early. */
  async audit(queues: readonly string[]): Promise<void> {
    if (performance.now() - this.#auditedAt < AUDIT_INTERVAL) return;
    const audits = queues.map(async (queue) => [queue, await this.#auditQueue(queue)] as const);
    this.#suspects = new Map(await Promise.all(audits));
    this.#auditedAt = performance.now();
  }

  async #auditQueue(name: string): Promise<Record<string, number>> {
    const [active, waiting] = await this.store.use(async (session) => {
      const queue = session.queue(name);
      if (await queue.isPaused()) await queue.resume();
      return Promise.all([
        queue.getRanges(['active'], 0, 10 * BATCH, true),
        queue.getJobCountByTypes('prioritized'),
      ]);
    });
    const suspects = this.#suspects.get(name) ?? {};
    return this.store.run('audit', { queue: name, active, isDrained: waiting === 0, suspects });
  }
}
