import type {
  Attributes,
  BatchObservableCallback,
  Meter,
  ObservableGauge,
} from '@opentelemetry/api';
import type { DurableJobs } from 'nestjs-async/durable';
import { endsWithin, inCleanContext, type FoldedLog } from 'nestjs-async/internal';
import { QUEUE, TASK } from './conventions.js';

/** Longer than `health()` takes when the store is silent, and far less than a scrape may take. */
const ANSWER_MILLIS = 2_000;

const STATE = 'nestjs_async.durable.job.state';

const REASON = 'nestjs_async.durable.wait.reason';

const REASONS = { slot: 'slot', limit: 'limit', pause: 'pause', noWorker: 'no-worker' } as const;

const COUNT_FIELDS = {
  ready: 'ready',
  delayed: 'delayed',
  active: 'active',
  dead: 'deadLetters',
} as const;

/**
 * Gives `undefined` if the store fails or is late, so that the collection goes on without it. The
 * question is never under way twice, and an answer that came late serves the next collection.
 */
function sharedQuestion<Answer>(
  ask: () => Promise<Answer>,
  log: FoldedLog,
): () => Promise<Answer | undefined> {
  let asking: Promise<Answer | undefined> | undefined;
  return async () => {
    const answer = (asking ??= inCleanContext(ask).catch((error: unknown) => {
      log.error('gauges', 'The metrics of durable jobs cannot be read', error);
      return undefined;
    }));
    if (!(await endsWithin(ANSWER_MILLIS, answer))) return undefined;
    if (asking === answer) asking = undefined;
    return answer;
  };
}

/**
 * Gauges and not sums, because every process reports the whole cluster.
 *
 * @returns the function that stops them
 */
export function observeDurableJobs(meter: Meter, jobs: DurableJobs, log: FoldedLog): () => void {
  const gauge = (name: string, unit: string, description: string): ObservableGauge =>
    meter.createObservableGauge(`nestjs_async.durable.${name}`, { unit, description });
  const backlog = gauge('backlog', '{job}', 'Stored jobs, over all processes.');
  const waiting = gauge('waiting', '{job}', 'Ready jobs, by what holds them.');
  const unserved = gauge('unserved', '{method}', '1 while no worker can run its due jobs.');
  const age = gauge('oldest_waiting.age', 's', 'How long the oldest waiting job has been due.');
  const paused = gauge('paused', '{queue}', '1 while the queue is paused, and otherwise 0.');
  const outbox = gauge('outbox.backlog', '{job}', 'Committed jobs that are not in a queue yet.');
  const reachable = gauge('reachable', '{store}', '1 if the job store answers, and otherwise 0.');

  const readQueues = sharedQuestion(() => jobs.queueStats(), log);
  const readHealth = sharedQuestion(() => jobs.health(), log);

  // The SDK goes on reporting a gauge's last value, so one that was 1 must be set back to 0.
  const everUnserved = new Map<string, Attributes>();

  const collect: BatchObservableCallback = async (result) => {
    const [queues = [], health] = await Promise.all([readQueues(), readHealth()]);
    for (const stats of queues) {
      const labels = { [QUEUE]: stats.queue };
      for (const [state, field] of Object.entries(COUNT_FIELDS)) {
        result.observe(backlog, stats[field], { ...labels, [STATE]: state });
      }
      for (const [field, reason] of Object.entries(REASONS)) {
        const count = stats.backlog[field as keyof typeof REASONS];
        result.observe(waiting, count, { ...labels, [REASON]: reason });
      }
      result.observe(age, stats.oldestWaiting / 1000, labels);
      result.observe(paused, Number(stats.isPaused), labels);
    }
    const unservedNow = new Set<string>();
    for (const { queue, name } of health?.unservedJobs ?? []) {
      unservedNow.add(`${queue} ${name}`);
      everUnserved.set(`${queue} ${name}`, { [QUEUE]: queue, [TASK]: name });
    }
    for (const [key, labels] of everUnserved) {
      result.observe(unserved, Number(unservedNow.has(key)), labels);
    }
    result.observe(reachable, Number(health?.isReachable ?? false));
    if (health?.outboxBacklog !== undefined) result.observe(outbox, health.outboxBacklog);
  };
  const gauges = [backlog, waiting, unserved, age, paused, outbox, reachable];
  meter.addBatchObservableCallback(collect, gauges);
  return () => meter.removeBatchObservableCallback(collect, gauges);
}
