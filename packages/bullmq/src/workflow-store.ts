import type {
  Checkpoint,
  ChildCounts,
  Inbox,
  InboxRequest,
  NewSignal,
  StoredSignal,
  WorkflowStore,
} from 'nestjs-async/internal/engine';
import { BATCH } from './lua/prelude.js';
import { fromLua, fromText, toText, type LuaList } from './lua/scripts.js';
import { scriptBatchesOf, type Store } from './store.js';
import { referenceTo } from './worker-store.js';

interface InboxRow extends Pick<Inbox, 'version' | 'age'> {
  readonly signals: LuaList<Omit<StoredSignal, 'value'> & { value?: string }>;
  readonly groups: LuaList<ChildCounts & { result?: string; error?: string }>;
}

function toInbox({ version, age, signals, groups }: InboxRow): Inbox {
  return {
    version,
    age,
    signals: fromLua(signals).map((signal) => ({ ...signal, value: fromText(signal.value) })),
    groups: fromLua(groups).map((group) => ({
      ...group,
      result: fromText(group.result),
      error: fromText(group.error),
    })),
  };
}

function sizeOf({ entries }: Pick<Checkpoint, 'entries'>): number {
  return entries.reduce((size, { data }) => size + (data?.length ?? 0), 0);
}

export class RedisWorkflowStore implements WorkflowStore {
  constructor(private readonly store: Store) {}

  async checkpoint(checkpoints: readonly Checkpoint[]): Promise<(number | undefined)[]> {
    const inputs = checkpoints.map(({ claim, entries }) => ({ ...referenceTo(claim), entries }));
    const ages: (number | false)[] = await this.store.runForEach('checkpoint', inputs, sizeOf);
    return ages.map((age) => (age === false ? undefined : age));
  }

  async entries(id: string): Promise<{ key: string; data: string }[]> {
    type Row = { key: string; data: string; position: string };
    const all: Row[] = [];
    let rows: Row[];
    do {
      const after = all.at(-1)?.position ?? '0';
      rows = fromLua(await this.store.run<LuaList<Row>>('entries', { id, after }));
      all.push(...rows);
    } while (rows.length === BATCH);
    return all.map(({ key, data }) => ({ key, data }));
  }

  async inboxes(requests: readonly InboxRequest[]): Promise<(Inbox | undefined)[]> {
    const rows: (InboxRow | false)[] = await this.store.runForEach('inboxes', requests);
    return rows.map((row) => (row ? toInbox(row) : undefined));
  }

  async parentsOf(ids: readonly string[]): Promise<string[]> {
    const lists: LuaList<string>[] = await this.store.runForEach('parentsOf', ids);
    return lists.flatMap(fromLua);
  }

  async signal(all: readonly string[], { key, dedupe, value }: NewSignal): Promise<number> {
    const signal = { key, dedupe, value: toText(value) };
    let count = 0;
    for (const ids of scriptBatchesOf(all)) {
      count += await this.store.run<number>('signal', { ids, signal });
    }
    return count;
  }
}
