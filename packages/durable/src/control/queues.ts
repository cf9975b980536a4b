import { AsyncConfigurationError, type Numeric } from 'nestjs-async';
import { integerFrom, invalidOption, parseFlag, quoted, readOptions } from 'nestjs-async/internal';
import { isAlive, type JobEngine } from 'nestjs-async/internal/engine';
import type { OutcomeCount, StoredWorker } from 'nestjs-async/internal/engine';
import type { MethodOutcomes, OutcomeCounts, PauseOptions } from '../durable-jobs.js';
import type { QueueCounts, QueueStats, WorkerRecord } from '../durable-jobs.js';
import type { DurableMethods } from '../durable-methods.js';
import { parseQueueName } from '../durable-options.js';
import { MAX_SLOTS } from '../worker/queue-worker.js';
import { backlogOf, untickedSchedules } from './backlog.js';

const HOUR_IN_MINUTES = 60;

export interface QueuesParts {
  readonly engine: JobEngine;
  readonly methods: DurableMethods;
  readonly pauseHere: (queue: string, isPaused: boolean) => unknown;
  /** Stores the outcomes that this process has counted since its last heartbeat. */
  readonly sendCounts: () => Promise<void>;
}

/** What `DurableJobs` does for whole queues and their workers. None of it waits for a commit. */
export class Queues {
  constructor(private readonly parts: QueuesParts) {}

  async setPaused(action: 'pause' | 'resume', given: string, options: PauseOptions): Promise<void> {
    const { local } = readOptions(options, { local: parseFlag }, action);
    const isPaused = action === 'pause';
    // A process must be able to pause itself while the store is down.
    const isOwn = local && this.parts.methods.all().some(({ queue }) => queue === given);
    const queue = isOwn ? given : await this.#requireQueue(action, given);
    if (local) await this.parts.pauseHere(queue, isPaused);
    else await this.parts.engine.controls.controlQueue(queue, { isPaused });
  }

  async setConcurrency(queue: string, given: Numeric | null): Promise<void> {
    const label = `The concurrency of '${queue}'`;
    const concurrency = given === null ? null : integerFrom(1)(given, label);
    if ((concurrency ?? 0) > MAX_SLOTS) throw invalidOption(label, `at most ${MAX_SLOTS}`, given);
    const known = await this.#requireQueue('setConcurrency', queue);
    await this.parts.engine.controls.controlQueue(known, { concurrency });
  }

  async counts(): Promise<QueueCounts[]> {
    return (await this.parts.engine.reader.queues()).map(
      ({ queue, waiting, delayed, running, dead }) => {
        return { queue, ready: waiting, delayed, active: running, deadLetters: dead };
      },
    );
  }

  async stats(): Promise<QueueStats[]> {
    const [queues, workers, outcomes] = await Promise.all([
      this.parts.engine.reader.queues(),
      this.liveWorkers(),
      this.#outcomes(HOUR_IN_MINUTES),
    ]);
    const unticked = await untickedSchedules(
      this.parts.engine.schedules,
      workers,
      this.parts.methods,
    );
    const lastHour = addUp(outcomes, ({ queue }) => queue);
    return queues.map((queue) => ({
      queue: queue.queue,
      ready: queue.waiting,
      delayed: queue.delayed,
      active: queue.running,
      deadLetters: queue.dead,
      isPaused: queue.controls.isPaused ?? false,
      concurrency: queue.controls.concurrency ?? undefined,
      oldestWaiting: queue.oldestWaiting,
      backlog: backlogOf(queue, workers, unticked),
      lastHour: lastHour.get(queue.queue)?.counts ?? noOutcomes(),
    }));
  }

  async outcomes(query: { readonly minutes?: Numeric }): Promise<MethodOutcomes[]> {
    const { minutes = HOUR_IN_MINUTES } = readOptions(
      query,
      { minutes: integerFrom(1) },
      'outcomes',
    );
    if (minutes > HOUR_IN_MINUTES) throw invalidOption('outcomes.minutes', 'at most 60', minutes);
    const totals = addUp(await this.#outcomes(minutes), ({ queue, name }) => `${queue} ${name}`);
    return [...totals.keys()].sort().map((key) => {
      const { first, counts } = totals.get(key)!;
      return { queue: first.queue, name: first.name, ...counts };
    });
  }

  async workers(): Promise<WorkerRecord[]> {
    return (await this.liveWorkers()).map((worker) => {
      const { id, host, pid, queues, running } = worker;
      const [startedAt, lastSeenAt] = [new Date(worker.startedAt), new Date(worker.lastSeenAt)];
      return { id, host, pid, startedAt, lastSeenAt, queues, running };
    });
  }

  async liveWorkers(): Promise<StoredWorker[]> {
    return (await this.parts.engine.reader.workers()).filter(isAlive);
  }

  async #outcomes(minutes: number): Promise<OutcomeCount[]> {
    await this.parts.sendCounts();
    const counts = await this.parts.engine.reader.outcomes(minutes);
    return counts.map((each) => ({ ...each, name: this.parts.methods.presentName(each.name) }));
  }

  async #requireQueue(action: string, given: string): Promise<string> {
    const queue = parseQueueName(given, `The queue of ${action}()`);
    const known = (await this.parts.engine.reader.queueNames()).sort();
    if (known.includes(queue)) return queue;
    throw new AsyncConfigurationError(
      `${action}() was given the queue '${queue}', which does not exist. ` +
        `Known queues: ${quoted(known) || 'none'}.`,
    );
  }
}

const noOutcomes = (): Record<keyof OutcomeCounts, number> => ({
  completed: 0,
  recovered: 0,
  retried: 0,
  dead: 0,
});

function addUp(
  outcomes: readonly OutcomeCount[],
  keyOf: (outcome: OutcomeCount) => string,
): Map<string, { first: OutcomeCount; counts: OutcomeCounts }> {
  const totals = new Map<string, { first: OutcomeCount; counts: ReturnType<typeof noOutcomes> }>();
  for (const each of outcomes) {
    const total = totals.get(keyOf(each)) ?? { first: each, counts: noOutcomes() };
    total.counts[each.outcome] += each.count;
    totals.set(keyOf(each), total);
  }
  return totals;
}
