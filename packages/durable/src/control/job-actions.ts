import { batchesOf, MAX_PAGE_LIMIT } from 'nestjs-async/internal';
import { waitOutUnaskedStarts, type JobAction, type JobEngine } from 'nestjs-async/internal/engine';
import type { JobState, NeededKey, StoredJob } from 'nestjs-async/internal/engine';
import type { Plan, TransactionWriter } from '../enqueue/transaction-writer.js';
import type { Uncommitted } from '../enqueue/uncommitted.js';
import type { JobWatches } from './job-watches.js';
import { findJobs, idPages, isMatch, spellingOf, type Selection } from './selection.js';

export const ACTS_ON: Record<JobAction, JobState[]> = {
  cancel: ['waiting', 'delayed', 'running'],
  promote: ['delayed'],
  retry: ['dead'],
  delete: ['waiting', 'delayed', 'completed', 'dead', 'cancelled'],
};

/** A call in an outbox may have the key of a job that is acted on, and must then come first. */
const ANY_JOB = undefined;

const DELETE_ROUNDS = 3;

/** Cancels, promotes, retries and deletes jobs: at once, or with the caller's transaction. */
export class JobActions {
  constructor(
    private readonly engine: JobEngine,
    private readonly transactions: TransactionWriter,
    private readonly watches: JobWatches,
  ) {}

  actOnOne(action: JobAction, given: string): Promise<number> {
    const states = ACTS_ON[action];
    return this.transactions.change(`DurableJobs.${action}`, {
      subjects: ANY_JOB,
      apply: async () => this.#act(action, [await spellingOf(this.engine.reader, given)], states),
      plan: (earlier) => this.#plan(action, { ids: [given], states }, earlier),
    });
  }

  actOnAll(action: JobAction, selection: Selection): Promise<number> {
    return this.transactions.change(`DurableJobs.${action}All`, {
      subjects: ANY_JOB,
      apply: async () => {
        const { reader } = this.engine;
        let count = 0;
        if (!selection.ids && (action === 'cancel' || action === 'delete')) {
          // The newest first, so that a job which ends lets no later one of its key start.
          for await (const ids of idPages(reader, selection, 'newest')) {
            count += await this.#act(action, ids, selection.states);
          }
          return count;
        }
        for (const ids of batchesOf(await this.select(selection))) {
          count += await this.#act(action, ids, selection.states);
        }
        return count;
      },
      plan: (earlier) => this.#plan(action, selection, earlier),
    });
  }

  /** The ids of the jobs that match, the oldest first, as if `earlier` had been committed. */
  async select(selection: Selection, earlier?: Uncommitted): Promise<string[]> {
    const { reader } = this.engine;
    const found: string[] = [];
    let toCheck: string[] = [];
    if (selection.ids) {
      for (const id of selection.ids)
        toCheck.push(earlier?.has(id) ? id : await spellingOf(reader, id));
    } else {
      for await (const ids of idPages(reader, selection, 'oldest')) {
        for (const id of ids) (earlier?.has(id) ? toCheck : found).push(id);
      }
      const wantsCancelled = selection.states.includes('cancelled');
      toCheck = toCheck.concat(
        earlier?.candidates((job) => isMatch(job, selection), wantsCancelled) ?? [],
      );
    }
    for (const ids of batchesOf([...new Set(toCheck)])) {
      (await findJobs(reader, ids)).forEach((stored: StoredJob | undefined, index) => {
        const job = earlier ? earlier.job(stored?.id ?? ids[index]!, stored) : stored;
        if (job && isMatch(job, selection)) found.push(job.id);
      });
    }
    return [...new Set(found)];
  }

  async #plan(
    control: JobAction,
    selection: Selection,
    earlier: Uncommitted,
  ): Promise<Plan<number>> {
    let all = await this.select(selection, earlier);
    if (control === 'retry') all = await this.#withFreeKeys(all, earlier);
    if (control === 'cancel' || control === 'delete') all.reverse();
    const states = control === 'delete' ? selection.states : undefined;
    const parts = batchesOf(all, undefined, { maxItems: MAX_PAGE_LIMIT });
    return { controls: Array.from(parts, (ids) => ({ control, ids, states })), answer: all.length };
  }

  /** The dead letters that `JobControls.retry` would take. */
  async #withFreeKeys(ids: string[], earlier: Uncommitted): Promise<string[]> {
    const needed = await this.#neededKeys(ids);
    if (needed.length === 0) return ids;
    const { keys: held, retried } = earlier.unfinished();
    for (const { key } of await this.#neededKeys(retried)) held.add(key);
    const refused = new Set<string>();
    for (const { id, key, holders } of needed.sort((a, b) => b.position - a.position)) {
      if (held.has(key) || holders.some((holder) => !earlier.isTakenBack(holder))) refused.add(id);
      held.add(key);
    }
    return ids.filter((id) => !refused.has(id));
  }

  async #neededKeys(ids: readonly string[]): Promise<NeededKey[]> {
    const needed: NeededKey[] = [];
    for (const part of batchesOf(ids)) needed.push(...(await this.engine.reader.neededKeys(part)));
    return needed;
  }

  async #act(action: JobAction, ids: string[], states: readonly JobState[]): Promise<number> {
    const { controls } = this.engine;
    const count = await (action === 'delete' ? this.#delete(ids, states) : controls[action](ids));
    for (const id of ids) this.watches.checkNow(id);
    return count;
  }

  /** A job that a worker has claimed ahead is soon either started or given back, so we wait and see. */
  async #delete(ids: string[], states: readonly JobState[]): Promise<number> {
    const { controls, reader } = this.engine;
    let count = await controls.delete(ids, states);
    for (let round = 0; count < ids.length && round < DELETE_ROUNDS; round++) {
      const jobs = states.includes('waiting') ? await reader.get(ids) : [];
      const claimed = jobs.flatMap((job) => (job?.state === 'waiting' ? job.id : []));
      if (claimed.length === 0) break;
      await waitOutUnaskedStarts();
      count += await controls.delete(claimed, ['waiting']);
    }
    return count;
  }
}
