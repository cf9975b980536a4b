import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { AsyncConfigurationError } from 'nestjs-async';
import { invalidOption, MAX_PAGE_LIMIT, methodBehind, readOptions } from 'nestjs-async/internal';
import { tenantTagOf, type Page, type ScheduleChange } from 'nestjs-async/internal/engine';
import type { ScheduleEntry, ScheduleStore } from 'nestjs-async/internal/engine';
import { pageParsers, withDefaultLimit } from '../control/queries.js';
import type { DurableMethods } from '../durable-methods.js';
import type { DurableSettings } from '../durable-options.js';
import { newJob } from '../enqueue/new-job.js';
import type { TransactionWriter } from '../enqueue/transaction-writer.js';
import type { Uncommitted } from '../enqueue/uncommitted.js';
import { parseLabel } from '../method-options.js';
import { StoredSchedules, type ScheduleQuery } from '../stored-schedules.js';
import type { ScheduleTiming, StoredSchedule } from '../stored-schedules.js';
import { nextTick, parseCadence } from './cadence.js';

const parseKey = (key: unknown): string => parseLabel(key, 'The key of a stored schedule');

/** Only a control can change a schedule, so no job in an outbox is waited for. */
const NO_JOBS: readonly string[] = [];

export interface SchedulesParts {
  readonly store: ScheduleStore;
  readonly settings: DurableSettings;
  readonly methods: DurableMethods;
  readonly transactions: TransactionWriter;
}

type Entry = ScheduleEntry | undefined;

export class EngineSchedules extends StoredSchedules {
  constructor(private readonly parts: SchedulesParts) {
    super();
  }

  async upsert(
    givenKey: string,
    timing: ScheduleTiming,
    givenMethod: (...args: never) => Promise<unknown>,
    args: unknown = [],
  ): Promise<StoredSchedule> {
    const { store, settings, methods } = this.parts;
    const key = parseKey(givenKey);
    const label = `The stored schedule '${key}'`;
    const cadence = parseCadence(timing, label);
    const target = methodBehind(givenMethod);
    if (!target?.storesCalls) {
      throw new AsyncConfigurationError(
        `${label} needs a @Durable method, read from an injected reference and not bound: ` +
          'schedules.upsert(key, timing, this.reports.send, args).',
      );
    }
    if (!Array.isArray(args)) throw invalidOption(`${label}: args`, 'a list', args);
    const method = methods.of(target);
    const job = newJob(method, args, method.contexts.capture(), settings.tenant?.());
    const tenant = settings.tenant && tenantTagOf(job.tags);
    // Each tick has an id of its own.
    Reflect.deleteProperty(job, 'id');

    const entry = await this.#change('upsert', key, async (read) => {
      const owner = tenant && tenantTagOf((await read())?.job.tags);
      if (owner && owner !== tenant) {
        throw new AsyncConfigurationError(
          `${label} belongs to another tenant. All tenants share one set of keys, so put the tenant in each.`,
        );
      }
      const now = await store.now();
      const tick = nextTick(cadence, now, now);
      return { type: 'put', key, revision: randomUUID(), cadence, job, tick };
    });
    return this.#viewOf(entry!);
  }

  async get(given: string): Promise<StoredSchedule | undefined> {
    const key = parseKey(given);
    const entry = await this.parts.transactions.read(NO_JOBS, () => this.parts.store.get(key));
    return entry && this.#viewOf(entry);
  }

  async list(query: ScheduleQuery = {}): Promise<Page<StoredSchedule>> {
    const { tag, ...page } = readOptions(query, { ...pageParsers, tag: parseLabel }, 'list');
    const { store, transactions } = this.parts;
    const { items, next } = await transactions.read(NO_JOBS, () =>
      store.list(withDefaultLimit(page), tag),
    );
    return { items: items.map((entry) => this.#viewOf(entry)), next };
  }

  async pause(given: string): Promise<boolean> {
    const key = parseKey(given);
    const pause = { type: 'pause', key, revision: randomUUID() } as const;
    return (await this.#change('pause', key, () => Promise.resolve(pause))) !== undefined;
  }

  async resume(given: string): Promise<boolean> {
    const key = parseKey(given);
    const entry = await this.#change('resume', key, async (read) => {
      const old = await read();
      if (!old) return undefined;
      const now = await this.parts.store.now();
      const tick = old.tick > now ? old.tick : nextTick(old.cadence, old.tick, now);
      return { type: 'resume', key, revision: randomUUID(), tick };
    });
    return entry !== undefined;
  }

  async remove(given: string): Promise<boolean> {
    const key = parseKey(given);
    const remove = { type: 'remove', key } as const;
    return (await this.#change('remove', key, () => Promise.resolve(remove))) !== undefined;
  }

  async removeAll(filter: { readonly tag: string }): Promise<number> {
    const { store, transactions } = this.parts;
    const given = readOptions(filter, { tag: parseLabel }, 'removeAll');
    const tag = parseLabel(given.tag, 'removeAll.tag');
    return transactions.change('StoredSchedules.removeAll', {
      subjects: NO_JOBS,
      apply: async () => {
        let count = 0;
        for (const key of await this.#keysWith(tag)) {
          if (await store.change({ type: 'remove', key })) count++;
        }
        return count;
      },
      plan: async (earlier) => {
        const keys = new Set(await this.#keysWith(tag));
        for (const key of earlier.scheduleKeys()) {
          if ((await this.#read(key, earlier))?.job.tags?.includes(tag)) keys.add(key);
          else keys.delete(key);
        }
        const controls = Array.from(keys, (key) => {
          return { control: 'schedule', change: { type: 'remove', key } } as const;
        });
        return { controls, answer: keys.size };
      },
    });
  }

  /** Gives what `ScheduleStore.change` gives, or in a transaction what it would give. */
  #change(
    action: string,
    key: string,
    changeOf: (read: () => Promise<Entry>) => Promise<ScheduleChange | undefined>,
  ): Promise<Entry> {
    const { store, transactions } = this.parts;
    return transactions.change(`StoredSchedules.${action}`, {
      subjects: NO_JOBS,
      apply: async () => {
        const change = await changeOf(() => store.get(key));
        return change && store.change(change);
      },
      plan: async (earlier) => {
        const old = await this.#read(key, earlier);
        const change = await changeOf(() => Promise.resolve(old));
        const answer = change && (after(old, change) ?? old);
        return { controls: change && answer ? [{ control: 'schedule', change }] : [], answer };
      },
    });
  }

  async #read(key: string, earlier: Uncommitted): Promise<Entry> {
    return earlier.scheduleChanges(key).reduce(after, await this.parts.store.get(key));
  }

  async #keysWith(tag: string): Promise<string[]> {
    const keys: string[] = [];
    let after: string | undefined;
    do {
      const page = await this.parts.store.list({ limit: MAX_PAGE_LIMIT, after }, tag);
      keys.push(...page.items.map(({ key }) => key));
      after = page.next;
    } while (after !== undefined);
    return keys;
  }

  #viewOf({ key, cadence, job, isPaused, tick }: ScheduleEntry): StoredSchedule {
    const timing = { cron: undefined, zone: undefined, every: undefined, ...cadence };
    const nextRunAt = isPaused ? undefined : new Date(tick);
    const { name, queue } = this.parts.methods.find(job.name)?.method ?? job;
    return { key, ...timing, name, queue, tags: job.tags ?? [], isPaused, nextRunAt };
  }
}

/** What a store makes of a change. See `ScheduleChange`. */
function after(old: Entry, change: ScheduleChange): Entry {
  if (change.type === 'put') {
    const { key, revision, cadence, job, tick } = change;
    if (old && isDeepStrictEqual({ ...old.cadence }, cadence)) return { ...old, job };
    return { key, revision, cadence, job, tick, isPaused: old?.isPaused ?? false };
  }
  if (!old || change.type === 'remove') return undefined;
  if (change.type === 'pause') return { ...old, isPaused: true };
  return old.isPaused ? { ...old, isPaused: false, tick: Math.max(old.tick, change.tick) } : old;
}
