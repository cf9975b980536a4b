import { batchesOf, invalidOption, pageOf } from 'nestjs-async/internal';
import type {
  DeadLetterGroup,
  JobReader,
  ListRequest,
  NeededKey,
  OutcomeCount,
  Page,
  PageRequest,
  StoredAttempt,
  StoredJob,
  StoredJobFilter,
  StoredQueue,
  StoredWorker,
} from 'nestjs-async/internal/engine';
import { BATCH } from './lua/prelude.js';
import { fromLua, fromText, pairsOf, type LuaList } from './lua/scripts.js';
import type { Registry } from './registry.js';
import type { Store } from './store.js';

const MAX_GROUPS = 200;

/** Arguments can have 10 MB, and a script's answer is one string. */
const CALLS_IN_A_BATCH = 20;

type JsonField = 'call' | 'progress' | 'result' | 'error';
type Row = Omit<StoredJob, JsonField | 'attempts' | 'tags'> &
  Partial<Record<JsonField, string>> & { readonly attempts: string; readonly tags?: string[] };

interface Match {
  readonly item: string;
  readonly position: string;
}

interface Search {
  readonly filter: StoredJobFilter;
  readonly isOldestFirst?: boolean;
  /** In the order in which they failed, and not in that of their creation. */
  readonly byFailure?: boolean;
}

function toStoredJob(row: Row): StoredJob {
  const attempts = row.attempts.split('\n').slice(0, -1);
  return {
    ...row,
    tags: row.tags ?? [],
    call: fromText(row.call),
    progress: fromText(row.progress),
    result: fromText(row.result),
    error: fromText(row.error),
    attempts: attempts.map((line) => JSON.parse(line) as StoredAttempt),
  };
}

/** Whether the filter has a field that the indexes of states do not answer. */
function readsRecords({ tag, error, parent, finishedBefore }: StoredJobFilter): boolean {
  return (tag ?? error ?? parent ?? finishedBefore) !== undefined;
}

function withDistinctStates(filter: StoredJobFilter): StoredJobFilter {
  return { ...filter, states: [...new Set(filter.states)] };
}

export class RedisJobReader implements JobReader {
  constructor(
    private readonly store: Store,
    private readonly registry: Registry,
  ) {}

  async get(
    all: readonly string[],
    { withCall }: { withCall?: boolean } = {},
  ): Promise<(StoredJob | undefined)[]> {
    const rows: (Row | false)[] = [];
    for (const ids of batchesOf(all, undefined, {
      maxItems: withCall ? CALLS_IN_A_BATCH : BATCH,
    })) {
      rows.push(...(await this.store.run<(Row | false)[]>('get', { ids, withCall })));
    }
    return rows.map((row) => (row ? toStoredJob(row) : undefined));
  }

  list(filter: StoredJobFilter, page: ListRequest): Promise<Page<StoredJob>> {
    return this.#list({ filter, isOldestFirst: page.order === 'oldest' }, page);
  }

  listIds(filter: StoredJobFilter, page: ListRequest): Promise<Page<string>> {
    return this.#listIds({ filter, isOldestFirst: page.order === 'oldest' }, page);
  }

  async count(filter: StoredJobFilter): Promise<number> {
    if (!readsRecords(filter)) {
      await this.#refresh();
      return this.store.run('count', { filter: withDistinctStates(filter) });
    }
    let total = 0;
    for await (const found of this.#scan({ filter }, BATCH)) total += found.length;
    return total;
  }

  deadLetters(queue: string | undefined, page: PageRequest): Promise<Page<StoredJob>> {
    return this.#list({ filter: { queue, states: ['dead'] }, byFailure: true }, page);
  }

  async deadLetterGroups(): Promise<DeadLetterGroup[]> {
    return pairsOf(await this.store.run('deadGroups'))
      .sort(([a, countOfA], [b, countOfB]) => +countOfB - +countOfA || (a < b ? -1 : 1))
      .slice(0, MAX_GROUPS)
      .map(([group, count]) => {
        const [queue, name, error] = JSON.parse(group) as [string, string, string];
        return { queue, name, error, count: Number(count) };
      });
  }

  async neededKeys(ids: readonly string[]): Promise<NeededKey[]> {
    type Found = { id: string; key: string; created: string; holders: LuaList<string> } | false;
    return (await this.store.runForEach<string, Found>('neededKeys', ids))
      .filter((found) => found !== false)
      .map(({ id, key, created, holders }) => {
        return { id, key, position: Number(created), holders: fromLua(holders) };
      });
  }

  async queues(): Promise<StoredQueue[]> {
    await this.#refresh();
    type Queue = Omit<StoredQueue, 'backlog'> & {
      backlog: LuaList<StoredQueue['backlog'][number]>;
    };
    return fromLua(await this.store.run<LuaList<Queue>>('queues'))
      .map((queue) => ({
        ...queue,
        backlog: fromLua(queue.backlog).sort((a, b) => (a.name < b.name ? -1 : 1)),
      }))
      .sort((a, b) => (a.queue < b.queue ? -1 : 1));
  }

  async queueNames(): Promise<string[]> {
    return fromLua(await this.store.run<LuaList<string>>('queueNames'));
  }

  async outcomes(minutes: number): Promise<OutcomeCount[]> {
    const totals = await this.store.run<Record<string, number>>('outcomes', minutes);
    return Object.entries(totals).map(([field, count]) => {
      const [queue, name, outcome] = JSON.parse(field) as [string, string, OutcomeCount['outcome']];
      return { queue, name, outcome, count };
    });
  }

  workers(): Promise<StoredWorker[]> {
    return this.registry.workers();
  }

  async follow(ids: readonly string[]): Promise<void> {
    await this.store.runForEach('follow', ids);
  }

  subscribe(onChange: (id?: string) => void): Promise<void> {
    return this.store.subscriber.listen(`${this.store.base}changes`, onChange);
  }

  async #list(search: Search, page: ListRequest): Promise<Page<StoredJob>> {
    const { items, next } = await this.#listIds(search, page);
    const stillMatches = (job: StoredJob | undefined): job is StoredJob =>
      job !== undefined && !job.isExpired && search.filter.states.includes(job.state);
    return { items: (await this.get(items, page)).filter(stillMatches), next };
  }

  async #listIds(search: Search, { limit, after }: PageRequest): Promise<Page<string>> {
    if (after !== undefined && !/^\d{16}$/.test(after)) {
      throw invalidOption('after', 'the `next` of an earlier page', after);
    }
    const matches: Match[] = [];
    for await (const found of this.#scan(search, limit + 1, after)) {
      if (matches.push(...found) > limit) break;
    }
    return pageOf(matches, limit);
  }

  /** Looks at `size` jobs first, and then at more with each step. */
  async *#scan(search: Search, size: number, after?: string): AsyncGenerator<Match[]> {
    await this.#refresh();
    const { filter } = search;
    const input = {
      ...search,
      filter: withDistinctStates(filter),
      readsRecords: readsRecords(filter),
    };
    do {
      type Scanned = { found: LuaList<Match>; next?: string };
      size = Math.min(size, BATCH);
      const { found, next } = await this.store.run<Scanned>('scan', { ...input, size, after });
      yield fromLua(found);
      [after, size] = [next, 4 * size];
    } while (after !== undefined);
  }

  async #refresh(): Promise<void> {
    while (await this.store.run<boolean>('refresh'));
  }
}
