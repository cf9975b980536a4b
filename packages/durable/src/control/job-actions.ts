import { batchesOf, MAX_PAGE_LIMIT } from 'nestjs-async/internal';
import { duplicateKeyOf, UNFINISHED, waitOutUnaskedStarts } from 'nestjs-async/internal/engine';
import type { ActionTerms, JobAction, JobEngine, JobState } from 'nestjs-async/internal/engine';
import type { NeededKey, RetryTerms, StoredJob } from 'nestjs-async/internal/engine';
import type { TransactionWriter } from '../enqueue/transaction-writer.js';
import type { JobFacts, Uncommitted } from '../enqueue/uncommitted.js';
import type { Subjects } from '../outbox/relay.js';
import type { JobWatches } from './job-watches.js';
import { findJobs, idPages, isMatch, listJobs } from './selection.js';
import { spellingOf, subjectsOf, type Selection } from './selection.js';

export const ACTS_ON: Record<JobAction, JobState[]> = {
  cancel: [...UNFINISHED, 'dead'],
  promote: ['delayed'],
  retry: ['dead'],
  delete: ['waiting', 'delayed', 'completed', 'dead', 'cancelled'],
};

type JobTest = (job: JobFacts) => boolean;

/** What an engine asks of a job besides its state. A transaction's answer must ask the same. */
const ALSO_NEEDS: Partial<Record<JobAction, JobTest>> = {
  cancel: ({ state, isWorkflow, isCancelling }) =>
    state === 'dead' ? !!isWorkflow : !isCancelling,
  delete: ({ isStopping }) => !isStopping,
};

/** Reads what the job with this id is like now. `undefined` if it is not to be acted on. */
export type FindTerms = (id: string) => Promise<RetryTerms | undefined>;

const DELETE_ROUNDS = 3;

/** Cancels, promotes, retries and deletes jobs: at once, or with the caller's transaction. */
export class JobActions {
  constructor(
    private readonly engine: JobEngine,
    private readonly transactions: TransactionWriter,
    private readonly watches: JobWatches,
  ) {}

  actOnOne(action: JobAction, given: string, findTerms?: FindTerms): Promise<number> {
    const selection = { ids: [given], states: ACTS_ON[action] };
    return this.transactions.change(`DurableJobs.${action}`, {
      subjects: subjectsOf(selection),
      findKeys: () => this.#keysOf(selection),
      apply: async () => {
        const id = await spellingOf(this.engine.reader, given);
        const terms = findTerms ? await findTerms(id) : {};
        return terms ? this.#act(action, [id], terms) : 0;
      },
      plan: async (earlier) => {
        const [id] = await this.#pick(action, selection, earlier);
        const terms = id !== undefined && (findTerms ? await findTerms(id) : {});
        if (!terms) return { controls: [], answer: 0 };
        return { controls: [{ control: action, ids: [id], ...terms }], answer: 1 };
      },
    });
  }

  /** @param check reads the store, so it must wait until the caller's transaction is joined */
  actOnAll(action: JobAction, selection: Selection, check: () => Promise<void>): Promise<number> {
    // These are the fields of a filter that a job can stop matching between its pick and the action.
    const { states, finishedBefore, tag } = selection;
    const terms = { states, finishedBefore, tags: tag === undefined ? undefined : [tag].flat() };
    return this.transactions.change(`DurableJobs.${action}All`, {
      subjects: subjectsOf(selection),
      findKeys: () => this.#keysOf(selection),
      apply: async () => {
        await check();
        const { reader } = this.engine;
        let count = 0;
        if (!selection.ids && (action === 'cancel' || action === 'delete')) {
          // The newest first, so that a job which ends lets no later one of its key start.
          for await (const ids of idPages(reader, selection, 'newest')) {
            count += await this.#act(action, ids, terms);
          }
          return count;
        }
        for (const ids of batchesOf(await this.select(selection))) {
          count += await this.#act(action, ids, terms);
        }
        return count;
      },
      plan: async (earlier) => {
        await check();
        const all = await this.#pick(action, selection, earlier);
        if (action === 'cancel' || action === 'delete') all.reverse();
        // A job that this transaction cancels finishes only at the commit.
        const isLate = (id: string): boolean => finishedBefore !== undefined && earlier.has(id);
        // The filter has matched the call, which says nothing of the job that may hold its key.
        const isExact = (id: string): boolean => !selection.ids && earlier.mayBeDropped(id);
        const groups = [
          { ids: all.filter((id) => !isLate(id) && !isExact(id)), terms },
          { ids: all.filter(isLate), terms: { ...terms, finishedBefore: undefined } },
          {
            ids: all.filter((id) => !isLate(id) && isExact(id)),
            terms: { ...terms, isExact: true },
          },
        ];
        const controls = groups.flatMap((group) =>
          Array.from(batchesOf(group.ids, undefined, { maxItems: MAX_PAGE_LIMIT }), (ids) => {
            return { control: action, ids, ...group.terms };
          }),
        );
        return { controls, answer: all.length };
      },
    });
  }

  /**
   * The ids of the jobs that match, the oldest first, as if `earlier` had been committed.
   *
   * @param isWanted a further test, for which each job is read
   */
  async select(selection: Selection, earlier?: Uncommitted, isWanted?: JobTest): Promise<string[]> {
    const { reader } = this.engine;
    const found: string[] = [];
    let toCheck: string[] = [];
    if (selection.ids) {
      for (const id of selection.ids)
        toCheck.push(earlier?.has(id) ? id : await spellingOf(reader, id));
    } else {
      for await (const ids of idPages(reader, selection, 'oldest')) {
        for (const id of ids) (isWanted || earlier?.has(id) ? toCheck : found).push(id);
      }
      toCheck = toCheck.concat(
        earlier?.candidates((job) => isMatch(job, selection), selection.states) ?? [],
      );
    }
    for (const ids of batchesOf([...new Set(toCheck)])) {
      (await findJobs(reader, ids)).forEach((stored: StoredJob | undefined, index) => {
        const job = earlier ? earlier.job(stored?.id ?? ids[index]!, stored) : stored;
        if (job && isMatch(job, selection) && (isWanted?.(job) ?? true)) found.push(job.id);
      });
    }
    return [...new Set(found)];
  }

  /** The jobs that the action would change. */
  async #pick(action: JobAction, selection: Selection, earlier: Uncommitted): Promise<string[]> {
    const ids = await this.select(selection, earlier, ALSO_NEEDS[action]);
    if (action === 'retry') return this.#withFreeKeys(ids, earlier);
    if (action !== 'cancel' || !selection.states.includes('dead')) return ids;
    // A dead workflow comes back to run its undos, so it needs its keys as for a retry.
    const dead = await this.select({ ids, states: ['dead'] }, earlier);
    const refused = new Set(dead);
    for (const id of await this.#withFreeKeys(dead, earlier)) refused.delete(id);
    return ids.filter((id) => !refused.has(id));
  }

  /** A call in an outbox that has the key of a job is about that job, and must come before the action. */
  async #keysOf(selection: Selection): Promise<Subjects> {
    const { items, next } = await listJobs(this.engine.reader, selection, {
      limit: MAX_PAGE_LIMIT,
    });
    return next === undefined
      ? [...new Set(items.flatMap((job) => duplicateKeyOf(job) ?? []))]
      : undefined;
  }

  /** The dead letters that `JobControls.retry` would take. */
  async #withFreeKeys(ids: string[], earlier: Uncommitted): Promise<string[]> {
    const needed = await this.#neededKeys(ids);
    if (needed.length === 0) return ids;
    const { keys: held, touched } = earlier.unfinished();
    const retried = await this.select({ ids: touched, states: UNFINISHED }, earlier);
    for (const { key } of await this.#neededKeys(retried)) held.add(key);
    const holders = { ids: needed.flatMap((each) => each.holders), states: UNFINISHED };
    const stillHolding = new Set(await this.select(holders, earlier));
    const refused = new Set<string>();
    for (const { id, key, holders } of needed.sort((a, b) => b.position - a.position)) {
      if (held.has(key) || holders.some((holder) => stillHolding.has(holder))) refused.add(id);
      held.add(key);
    }
    return ids.filter((id) => !refused.has(id));
  }

  async #neededKeys(ids: readonly string[]): Promise<NeededKey[]> {
    const needed: NeededKey[] = [];
    for (const part of batchesOf(ids)) needed.push(...(await this.engine.reader.neededKeys(part)));
    return needed;
  }

  async #act(action: JobAction, ids: string[], terms: RetryTerms): Promise<number> {
    const { controls } = this.engine;
    const count = await (action === 'delete'
      ? this.#delete(ids, terms)
      : controls[action](ids, terms));
    for (const id of ids) this.watches.checkNow(id);
    return count;
  }

  /** A job that a worker has claimed ahead is soon either started or given back, so we wait and see. */
  async #delete(ids: string[], terms: ActionTerms): Promise<number> {
    const { states = ACTS_ON.delete } = terms;
    const { controls, reader } = this.engine;
    let count = await controls.delete(ids, terms);
    for (let round = 0; count < ids.length && round < DELETE_ROUNDS; round++) {
      const jobs = states.includes('waiting') ? await reader.get(ids) : [];
      const claimed = jobs.flatMap((job) => (job?.state === 'waiting' ? job.id : []));
      if (claimed.length === 0) break;
      await waitOutUnaskedStarts();
      count += await controls.delete(claimed, { ...terms, states: ['waiting'] });
    }
    return count;
  }
}
