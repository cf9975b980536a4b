import type { BatchObservableCallback, Meter } from '@opentelemetry/api';
import type { DurableJobs, QueueCounts } from 'nestjs-async/durable';
import type { AsyncRuntime } from 'nestjs-async/extension';
import type { PoolExecutor } from 'nestjs-async/internal';
import { EXECUTOR, QUEUE } from './conventions.js';

// These are read when the SDK collects, so they cost a task nothing. Each returns its own undoing.

type Reading = [unit: string, description: string, read: (executor: PoolExecutor) => number];

const EXECUTOR_READINGS: Record<string, Reading> = {
  'task.active': ['{task}', 'Workers that are busy with a task.', (it) => it.stats().active],
  'task.queued': ['{task}', 'Tasks that wait for a worker.', (it) => it.stats().queued],
  'pool.size': ['{worker}', 'Workers, busy or idle.', (it) => it.stats().poolSize],
  'pool.limit': ['{worker}', 'The most workers there can be.', (it) => it.limits.maxPoolSize],
  'queue.limit': ['{task}', 'The most tasks that can be queued.', (it) => it.limits.queueCapacity],
};

const JOB_STATES: Record<string, Exclude<keyof QueueCounts, 'queue'>> = {
  ready: 'ready',
  delayed: 'delayed',
  active: 'active',
  dead: 'deadLetters',
};

export function observeExecutors(meter: Meter, executors: AsyncRuntime['executors']): () => void {
  const readings = Object.entries(EXECUTOR_READINGS).map(([name, [unit, description, read]]) => {
    const options = { unit, description };
    const instrument = meter.createObservableUpDownCounter(
      `nestjs_async.executor.${name}`,
      options,
    );
    return { instrument, read };
  });
  const collect: BatchObservableCallback = (result) => {
    for (const executor of executors.all()) {
      for (const { instrument, read } of readings) {
        const value = read(executor);
        if (value !== Infinity) result.observe(instrument, value, { [EXECUTOR]: executor.name });
      }
    }
  };
  const instruments = readings.map(({ instrument }) => instrument);
  meter.addBatchObservableCallback(collect, instruments);
  return () => meter.removeBatchObservableCallback(collect, instruments);
}

/** A gauge and not a sum: every process reports the whole cluster's backlog. */
export function observeBacklog(meter: Meter, jobs: DurableJobs): () => void {
  const gauge = meter.createObservableGauge('nestjs_async.durable.backlog', {
    unit: '{job}',
    description: 'Stored jobs, over all processes.',
  });
  const collect: BatchObservableCallback = async (result) => {
    for (const counts of await jobs.queues()) {
      for (const [state, field] of Object.entries(JOB_STATES)) {
        const labels = { [QUEUE]: counts.queue, 'nestjs_async.durable.job.state': state };
        result.observe(gauge, counts[field], labels);
      }
    }
  };
  meter.addBatchObservableCallback(collect, [gauge]);
  return () => meter.removeBatchObservableCallback(collect, [gauge]);
}
