import type { JobKeys, JobWriter, NewJob, StoreFull, TakenId } from 'nestjs-async/internal/engine';
import { RedisUnavailableError } from './redis/connection.js';
import { scriptBatchesOf, type Store } from './store.js';

interface Added {
  readonly ids?: string[];
  readonly taken?: (Omit<TakenId, 'call'> & { call: string })[];
  /** Redis was full, and has deleted some history. */
  readonly hasMadeRoom?: boolean;
}

class RedisFullError extends RedisUnavailableError implements StoreFull {
  readonly isStoreFull = true;
}

export function toScriptKeys(keys: JobKeys | undefined): object | undefined {
  if (!keys) return undefined;
  const { dedupe, debounce, concurrency, rate } = keys;
  return { dedupe, debounce: debounce?.key, maxWait: debounce?.maxWait, concurrency, rate };
}

function toScriptJob({ call, tags, keys, setup, priority = 0, ...rest }: NewJob): object {
  return {
    ...rest,
    ...toScriptKeys(keys),
    priority,
    setup: setup || undefined,
    call: JSON.stringify(call),
    classes: call.classes?.length ? call.classes : undefined,
    tags: tags?.length ? tags : undefined,
  };
}

export class RedisJobWriter implements JobWriter {
  constructor(private readonly store: Store) {}

  async add(jobs: readonly NewJob[], onTaken?: (taken: TakenId) => void): Promise<string[]> {
    const ids: string[] = [];
    for (const batch of scriptBatchesOf(jobs, ({ call }) => call.payload.length)) {
      ids.push(...(await this.#addBatch(batch.map(toScriptJob), onTaken)));
    }
    return ids;
  }

  async #addBatch(jobs: readonly object[], onTaken?: (taken: TakenId) => void): Promise<string[]> {
    for (;;) {
      const { ids, taken = [], hasMadeRoom } = await this.store.run<Added>('add', jobs);
      for (const each of taken)
        onTaken?.({ ...each, call: JSON.parse(each.call) as NewJob['call'] });
      if (ids) return ids;
      if (!hasMadeRoom) {
        throw new RedisFullError(
          'Redis is full, and has no history left to delete. It takes new jobs again when workers ' +
            'have finished some, when dead letters are deleted, or when `maxmemory` is raised.',
        );
      }
    }
  }
}
