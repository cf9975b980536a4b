import { dependenciesOf, isControl, kindOf, labelsOf } from 'nestjs-async/internal/engine';
import type { Command, JobKeys, JobWriter, NewJob } from 'nestjs-async/internal/engine';
import type { TakenId, TransactionTarget } from 'nestjs-async/internal/engine';
import type { Transaction } from 'nestjs-async/transactions';
import type { ApplicationTransactions } from './application-transactions.js';
import type { Inbox } from './inbox.js';
import type { Kinds } from './kinds.js';
import { asJson, type Store } from './store.js';

/** A job that is due later than this is found by a poll in good time. */
const SOON_MILLIS = 1_000;

interface Added {
  /** The ids that lead to other jobs, each with that job's. */
  readonly leads: Record<string, string>;
  readonly taken: TakenId[] | null;
}

/** It can be stored with no lock, and with no look at the jobs that came before it. */
const isPlain = (job: NewJob): boolean => !job.parent && dependenciesOf(job).length === 0;

/** Keys as the SQL type `durable_new_job` has them. */
export function keyColumns({ dedupe, debounce, order, concurrency, rate }: JobKeys): object {
  return {
    dedupe_key: dedupe,
    order_key: order ?? debounce?.key,
    is_debounced: debounce && true,
    max_wait: debounce?.maxWait,
    concurrency_key: concurrency,
    rate_key: rate,
  };
}

export class PostgresJobWriter implements JobWriter {
  readonly transactional: TransactionTarget;
  /** Those that have written a control. Their later jobs must not overtake it. */
  readonly #ordered = new WeakSet<Transaction>();

  constructor(
    private readonly store: Store,
    private readonly kinds: Kinds,
    private readonly inbox: Inbox,
    private readonly transactions: ApplicationTransactions,
  ) {
    this.transactional = {
      joins: (transaction) => transactions.joins(transaction),
      write: (transaction, commands) => this.#write(transaction, commands),
      readDuring: store.database.peek && ((...given) => this.#readDuring(...given)),
    };
  }

  async add(jobs: readonly NewJob[], onTaken?: (taken: TakenId) => void): Promise<string[]> {
    if (jobs.length === 0) return [];
    const { store } = this;
    const news = new Set<string>();
    const rows = JSON.stringify(jobs.map((job) => this.#rowOf(job, news)));
    const options = { announced: [...news] };
    if (jobs.every(isPlain)) {
      await store.call('durable_add_plain', [rows], options);
      return jobs.map(({ id }) => id);
    }
    const keys = jobs.flatMap(dependenciesOf);
    const added = await store.call<Added | null>('durable_add', [rows, keys], options);
    // A call with one of these keys has been committed, and must come first.
    if (!added) await this.inbox.flushFor(keys);
    const { leads, taken } =
      added ?? (await store.call<Added>('durable_add', [rows, null], options));
    for (const each of taken ?? []) onTaken?.(each);
    return jobs.map(({ id }) => (Object.hasOwn(leads, id) ? leads[id]! : id));
  }

  async #readDuring<Result>(
    transaction: Transaction,
    read: () => Promise<Result>,
  ): Promise<Result> {
    if (!(await this.transactions.joins(transaction))) return read();
    await this.inbox.flushIn(transaction);
    return this.store.peek(read);
  }

  /** A plain job goes straight to its queue. The rest need locks, and go through the inbox. */
  async #write(transaction: Transaction, commands: readonly Command[]): Promise<boolean> {
    if (commands.some(isControl)) this.#ordered.add(transaction.outermost);
    const isOrdered = this.#ordered.has(transaction.outermost);
    const news = new Set<string>();
    const plain: object[] = [];
    const others: object[] = [];
    for (const command of commands) {
      if (isControl(command)) others.push({ control: command });
      else if (!isOrdered && isPlain(command)) plain.push(this.#rowOf(command, news));
      else {
        const keys = [command.id, ...dependenciesOf(command)];
        others.push({ new_job: this.#rowOf(command), keys, labels: labelsOf(command) });
      }
    }
    const first = await this.transactions.call(
      transaction,
      'durable_store',
      asJson(plain),
      asJson(others),
    );
    if (first === undefined) return false;
    transaction.afterCompletion((outcome) => {
      if (outcome !== 'committed') return;
      this.store.news.tell([...news]);
      if (others.length > 0) this.inbox.flushInBackground(Number(first));
    });
    return true;
  }

  /** As the SQL type `durable_new_job`. It adds to `news` what workers must hear of the job. */
  #rowOf(job: NewJob, news?: Set<string>): object {
    const { id, queue, name, setup, call, priority, tags, delay, runAt, keys, parent } = job;
    const kind = this.kinds.learn(kindOf(job)).id;
    if (!delay) news?.add(`kind ${kind}`);
    if (runAt !== undefined || (delay && delay < SOON_MILLIS)) news?.add('soon');
    const row = {
      id,
      kind,
      queue,
      name,
      call,
      delay,
      priority,
      setup: setup || undefined,
      classes: call.classes,
      tags: tags?.length ? tags : undefined,
      run_at: runAt,
      scheduled_for: job.scheduledFor,
      caller: job.caller,
      parent: parent?.id,
      parent_group: parent?.group,
      wants_outcome: parent?.wantsOutcome,
      former_names: parent?.formerNames,
      is_chosen_id: job.isChosenId,
      is_announced: job.isAnnounced,
      is_watched: job.isWatched,
      is_workflow: job.isWorkflow,
    };
    return keys ? Object.assign(row, keyColumns(keys)) : row;
  }
}
