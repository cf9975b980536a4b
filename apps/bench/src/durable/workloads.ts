import { currentTask, type RetryableOptions } from 'nestjs-async';
import { currentJob, type DurableOptions } from 'nestjs-async/durable';

/** What the jobs of a measurement are like. Each job has one argument, a number of its own. */
export interface Workload {
  /** They share one queue. Default 1. */
  readonly methods?: number;
  readonly options?: Omit<DurableOptions, 'queue'>;
  readonly retry?: RetryableOptions;
  /** An attempt counts only if this returns. */
  readonly body?: (id: number) => void;
  /** graphile-worker runs such jobs in one named queue. */
  readonly isSerial?: boolean;
}

const ownKey = (id: number): number => id;
const oneOfManyKeys = (id: number): number => id % 1_000;

export const PLAIN: Workload = {};

export const WORKLOADS = {
  plain: PLAIN,
  'many-methods': { methods: 50 },
  priority: { options: { priority: (id: number) => id % 10 } },
  dedupe: { options: { dedupeKey: ownKey } },
  tags: { options: { tags: (id: number) => [`order:${id}`, `tenant:${id % 100}`] } },
  'progress-and-result': {
    body(id) {
      currentJob().setProgress({ done: 1, total: 1 });
      currentJob().setResult({ id });
    },
  },
  debounce: { options: { debounce: { key: ownKey, wait: 1 } } },
  retry: {
    retry: { maxAttempts: 2, backoff: 0 },
    body() {
      if (currentTask()!.attempt === 1) throw new Error('As planned.');
    },
  },
  'order-key': { options: { orderKey: oneOfManyKeys } },
  'concurrency-by-key': { options: { concurrencyLimit: { max: 2, key: oneOfManyKeys } } },
  'rate-by-key': { options: { rateLimit: { max: 1_000, per: '1s', key: oneOfManyKeys } } },
  'one-order-key': { options: { orderKey: () => 'only' }, isSerial: true },
} satisfies Record<string, Workload>;

export type WorkloadName = keyof typeof WORKLOADS;
