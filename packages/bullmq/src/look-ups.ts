import { invalidOption, pageOf } from 'nestjs-async/internal';
import type {
  DeadLetterGroup,
  Page,
  PageRequest,
  StoredAttempt,
  StoredJob,
  StoredJobFilter,
  StoredQueue,
} from 'nestjs-async/internal/engine';
import { BATCH } from './lua/prelude.js';
import { fromLua, pairsOf, wellFormed, type LuaList } from './lua/scripts.js';
import type { Store } from './store.js';

const MAX_GROUPS = 200;

type JsonField = 'call' | 'progress' | 'result' | 'error';
type Row = Omit<StoredJob, JsonField | 'attempts' | 'tags'> &
  Partial<Record<JsonField, string>> & { readonly attempts: string; readonly tags?: string[] };

interface Match {
  readonly id: string;
  readonly position: string;
}

interface Search {
  readonly filter: StoredJobFilter;
  /** In the order in which they failed, and not in that of their creation. */
  readonly byFailure?: boolean;
}

function toStoredJob(row: Row): StoredJob {
  const parse = <Value>(json: string | undefined): Value | undefined =>
    json === undefined ? undefined : (JSON.parse(json) as Value);
  const attempts = row.attempts.split('\n').slice(0, -1);
  return {
    ...row,
    tags: row.tags ?? [],
    call: parse(row.call),
    progress: parse(row.progress),
    result: parse(row.result),
    error: parse(row.error),
    attempts: attempts.map((line) => JSON.parse(line) as StoredAttempt),
  };
}

/** Whether the filter has a field that only a job's record can answer. */
function readsRecords({ tag, name, error }: StoredJobFilter): boolean {
  return (tag ?? name ?? error) !== undefined;
}

function toScriptFilter(filter: StoredJobFilter): StoredJobFilter {
  const [queue, name, tag, error] = [filter.queue, filter.name, filter.tag, filter.error].map(
    (text) => text && wellFormed(text),
  );
  return { ...filter, queue, name, tag, error, states: [...new Set(filter.states)] };
}

export class LookUps {
  constructor(private readonly store: Store) {}

  async get(ids: readonly string[]): Promise<(StoredJob | undefined)[]> {
    const rows = await this.store.runForEach<Row | false>('get', ids.map(wellFormed));
    return rows.map((row) => (row ? toStoredJob(row) : undefined));
  }

  async list(search: Search, page: PageRequest): Promise<Page<StoredJob>> {
    const { items, next } = await this.listIds(search, page);
    const jobs = await this.get(items);
    const stillMatches = (job: StoredJob | undefined): job is StoredJob =>
      job !== undefined && !job.isExpired && search.filter.states.includes(job.state);
    return { items: jobs.filter(stillMatches), next };
  }

  async listIds(search: Search, { limit, after }: PageRequest): Promise<Page<string>> {
    if (after !== undefined && !/^\d{16}$/.test(after)) {
      throw invalidOption('after', 'the `next` of an earlier page', after);
    }
    const matches: Match[] = [];
    const size = readsRecords(search.filter) ? BATCH : Math.min(limit + 1, BATCH);
    for await (const found of this.#scan(search, size, after)) {
      if (matches.push(...found) > limit) break;
    }
    return pageOf(
      matches.map(({ id, position }) => ({ item: id, position })),
      limit,
    );
  }

  async count(filter: StoredJobFilter): Promise<number> {
    if (!readsRecords(filter)) {
      await this.#refresh();
      return this.store.run('count', { filter: toScriptFilter(filter) });
    }
    let total = 0;
    for await (const found of this.#scan({ filter }, BATCH)) total += found.length;
    return total;
  }

  async deadLetterGroups(): Promise<DeadLetterGroup[]> {
    return pairsOf(await this.store.run('deadGroups', {}))
      .sort(([a, countOfA], [b, countOfB]) => +countOfB - +countOfA || (a < b ? -1 : 1))
      .slice(0, MAX_GROUPS)
      .map(([group, count]) => {
        const [queue, name, error] = JSON.parse(group) as [string, string, string];
        return { queue, name, error, count: Number(count) };
      });
  }

  async queues(): Promise<StoredQueue[]> {
    await this.#refresh();
    const queues = fromLua(await this.store.run<LuaList<StoredQueue>>('queues', {}));
    return queues.sort((a, b) => (a.queue < b.queue ? -1 : 1));
  }

  async *#scan(search: Search, size: number, after?: string): AsyncGenerator<Match[]> {
    await this.#refresh();
    const input = { ...search, filter: toScriptFilter(search.filter), size };
    do {
      type Scanned = { found: LuaList<Match>; next?: string };
      const { found, next } = await this.store.run<Scanned>('scan', { ...input, after });
      yield fromLua(found);
      after = next;
    } while (after !== undefined);
  }

  async #refresh(): Promise<void> {
    while (await this.store.run<boolean>('refresh', {}));
  }
}
