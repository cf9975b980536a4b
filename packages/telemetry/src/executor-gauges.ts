import type { BatchObservableCallback, Meter } from '@opentelemetry/api';
import type { AsyncRuntime, Executor } from 'nestjs-async/extension';
import { EXECUTOR } from './conventions.js';

type Reading = [unit: string, description: string, read: (executor: Executor) => number];

const EXECUTOR_READINGS: Record<string, Reading> = {
  'task.active': ['{task}', 'Tasks that are running.', (it) => it.stats().active],
  'task.queued': ['{task}', 'Tasks that wait for a worker.', (it) => it.stats().queued],
  'pool.size': ['{worker}', 'Workers, busy or idle.', (it) => it.stats().poolSize],
  'pool.limit': ['{worker}', 'The most workers there can be.', (it) => it.limits.maxPoolSize],
  'queue.limit': ['{task}', 'The most tasks that can be queued.', (it) => it.limits.queueCapacity],
};

/**
 * These are read when the SDK collects, so they cost a task nothing.
 *
 * @returns the function that stops them
 */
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
