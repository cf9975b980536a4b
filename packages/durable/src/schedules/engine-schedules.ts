import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { invalidOption, methodBehind, readOptions } from 'nestjs-async/internal';
import { pageParsers, withDefaultLimit } from '../control/queries.js';
import type { PageQuery } from '../durable-jobs.js';
import type { DurableMethods } from '../durable-methods.js';
import { DURABLE } from '../durable.decorator.js';
import type { Page } from 'nestjs-async/internal/engine';
import type { ScheduleEntry, ScheduleStore } from 'nestjs-async/internal/engine';
import { describeCall } from '../enqueue/new-job.js';
import { parseLabel } from '../method-options.js';
import { StoredSchedules, type ScheduleTiming, type StoredSchedule } from '../stored-schedules.js';
import { nextTick, parseCadence } from './cadence.js';

const MAX_CONFLICTS = 100;

const parseKey = (key: unknown): string => parseLabel(key, 'The key of a stored schedule');

export class EngineSchedules extends StoredSchedules {
  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly store: ScheduleStore,
    private readonly methods: DurableMethods,
  ) {
    super();
  }

  async upsert(
    givenKey: string,
    timing: ScheduleTiming,
    method: (...args: never) => Promise<void>,
    args: unknown = [],
  ): Promise<StoredSchedule> {
    const key = parseKey(givenKey);
    const label = `The stored schedule '${key}'`;
    const cadence = parseCadence(timing, label);
    const target = methodBehind(method);
    if (!target?.has(DURABLE)) {
      throw new AsyncConfigurationError(
        `${label} needs a @Durable method, read from an injected reference and not bound: ` +
          'schedules.upsert(key, timing, this.reports.send, args).',
      );
    }
    if (!Array.isArray(args)) throw invalidOption(`${label}: args`, 'a list', args);
    const { contexts } = this.runtime;
    const context = contexts.serialize(contexts.capture(), 'storage');
    const job = describeCall(this.methods.of(target), args, context);

    const entry = await this.#change(key, (old) => {
      const isSameTiming = old && isDeepStrictEqual({ ...old.cadence }, cadence);
      const now = Date.now();
      const tick = isSameTiming ? old.tick : nextTick(cadence, now, now);
      // With the revision, a tick that is being stored at this moment is not stored again.
      const revision = isSameTiming ? old.revision : randomUUID();
      return { key, revision, cadence, job, tick, isPaused: old?.isPaused ?? false };
    });
    return viewOf(entry!);
  }

  async get(key: string): Promise<StoredSchedule | undefined> {
    const entry = await this.store.get(parseKey(key));
    return entry && viewOf(entry);
  }

  async list(query: PageQuery = {}): Promise<Page<StoredSchedule>> {
    const page = withDefaultLimit(readOptions(query, pageParsers, 'list'));
    const { items, next } = await this.store.list(page);
    return { items: items.map(viewOf), next };
  }

  async pause(key: string): Promise<boolean> {
    const pause = (old?: ScheduleEntry): ScheduleEntry | undefined =>
      old && { ...old, isPaused: true, revision: randomUUID() };
    return (await this.#change(parseKey(key), pause)) !== undefined;
  }

  async resume(key: string): Promise<boolean> {
    const resume = (old?: ScheduleEntry): ScheduleEntry | undefined => {
      if (!old?.isPaused) return old;
      const now = Date.now();
      const tick = old.tick > now ? old.tick : nextTick(old.cadence, old.tick, now);
      return { ...old, isPaused: false, revision: randomUUID(), tick };
    };
    return (await this.#change(parseKey(key), resume)) !== undefined;
  }

  async remove(key: string): Promise<boolean> {
    return this.store.remove(parseKey(key));
  }

  /** Reads, changes and writes, and begins again if someone else has written in between. */
  async #change(
    key: string,
    change: (old: ScheduleEntry | undefined) => ScheduleEntry | undefined,
  ): Promise<ScheduleEntry | undefined> {
    for (let conflicts = 0; conflicts < MAX_CONFLICTS; conflicts++) {
      const old = await this.store.get(key);
      const entry = change(old);
      if (!entry || entry === old || (await this.store.put(entry, old))) return entry;
    }
    throw new Error(`The stored schedule '${key}' is being changed by too many callers at once.`);
  }
}

function viewOf({ key, cadence, job, isPaused, tick }: ScheduleEntry): StoredSchedule {
  const timing = { cron: undefined, zone: undefined, every: undefined, ...cadence };
  const nextRunAt = isPaused ? undefined : new Date(tick);
  return { key, ...timing, name: job.name, queue: job.queue, isPaused, nextRunAt };
}
