import type { Checkpoint, Entry, Inbox as WorkflowInbox } from 'nestjs-async/internal/engine';
import type { InboxRequest, NewSignal, WorkflowStore } from 'nestjs-async/internal/engine';
import type { ApplicationTransactions } from './application-transactions.js';
import type { Inbox } from './inbox.js';
import { asJson, byId, SLOW, type Store } from './store.js';

const BY_INDEX = { ...SLOW, settings: { enable_seqscan: 'off' } };

/** One statement can write a key only once, so the last data of each wins. */
function entryRows(writer: string, entries: readonly Entry[]): object[] {
  const latest = new Map(entries.map(({ key, data }) => [key, data]));
  return Array.from(latest, ([key, data]) => ({ writer, key, data }));
}

/** The values of `durable_checkpoint`. A claim can come twice, with its later entries last. */
function valuesOf(checkpoints: readonly Checkpoint[]): [string | null, string | null] {
  const byClaim = new Map<string, { id: string; token: number; entries: Entry[] }>();
  for (const {
    claim: { id, token },
    entries,
  } of checkpoints) {
    const known = byClaim.get(`${token} ${id}`);
    if (known) known.entries.push(...entries);
    else byClaim.set(`${token} ${id}`, { id, token, entries: [...entries] });
  }
  const claims = [...byClaim.values()].sort(byId);
  return [
    asJson(claims.map(({ id, token }) => ({ id, token }))),
    asJson(claims.flatMap(({ id, token, entries }) => entryRows(`${token} ${id}`, entries))),
  ];
}

export class PostgresWorkflowStore implements WorkflowStore {
  constructor(
    private readonly store: Store,
    private readonly inbox: Inbox,
    private readonly transactions: ApplicationTransactions,
  ) {}

  async checkpoint(checkpoints: readonly Checkpoint[]): Promise<(number | undefined)[]> {
    if (checkpoints.length === 0) return [];
    const ages = await this.store.call<Record<string, number> | null>(
      'durable_checkpoint',
      valuesOf(checkpoints),
    );
    return checkpoints.map(({ claim }) => ages?.[`${claim.token} ${claim.id}`]);
  }

  readonly checkpointIn: WorkflowStore['checkpointIn'] = async (transaction, checkpoint) => {
    const ages = await this.transactions.call(
      transaction,
      'durable_checkpoint',
      ...valuesOf([checkpoint]),
    );
    if (ages === undefined) return 'foreign';
    return ages ? 'stored' : 'lost';
  };

  entries(id: string): Promise<{ key: string; data: string }[]> {
    return this.store.rows(
      `SELECT key, data FROM ${this.store.schema}.durable_entries WHERE job_id = $1 ORDER BY seq`,
      [id],
      BY_INDEX,
    );
  }

  /** A signal that has committed must win against a deadline, so the relay goes first. */
  async inboxes(requests: readonly InboxRequest[]): Promise<(WorkflowInbox | undefined)[]> {
    if (requests.length === 0) return [];
    const read = (): Promise<{ inboxes: (WorkflowInbox | null)[]; isPending: boolean }> =>
      this.store.call('durable_inboxes', [asJson(requests)], SLOW);
    let answer = await read();
    if (answer.isPending) answer = await this.inbox.flushFor([]).then(read);
    return answer.inboxes.map((inbox) => inbox ?? undefined);
  }

  async parentsOf(ids: readonly string[]): Promise<string[]> {
    const rows = await this.store.rows<{ id: string }>(
      `SELECT DISTINCT parent_id || '' AS id FROM ${this.store.schema}.durable_children
        WHERE job_id = ANY ($1) AND state || '' = 'unfinished'`,
      [ids],
      BY_INDEX,
    );
    return rows.map(({ id }) => id);
  }

  async signal(ids: readonly string[], signal: NewSignal): Promise<number> {
    await this.inbox.flushFor(ids);
    return this.store.call('durable_signal', [ids, signal]);
  }
}
