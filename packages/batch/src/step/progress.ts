import type { StepCounts } from '../job/job-execution.js';

/** Published after each commit of a chunk step. The counts are totals across restarts. */
export interface BatchProgress extends StepCounts {
  readonly job: string;
  readonly executionId: string;
  readonly step: string;
  /** What this commit has added. */
  readonly chunk: StepCounts;
  /** Known if the reader can count. */
  readonly total?: number;
  /** Items read, averaged since this execution began the step. */
  readonly itemsPerSecond: number;
  readonly millisLeft?: number;
}

declare module 'nestjs-async' {
  interface TaskEventMap {
    'batch.progress': BatchProgress;
  }
}

export function countsOf(counts: Omit<StepCounts, 'read'>): StepCounts {
  const { written, filtered, ignored = 0, skipped } = counts;
  const read = written + filtered + ignored + skipped;
  return { read, written, filtered, skipped, ...(ignored > 0 && { ignored }) };
}

export function millisLeftOf(step: {
  read: number;
  total?: number;
  itemsPerSecond?: number;
}): number | undefined {
  const { read, total, itemsPerSecond } = step;
  if (total === undefined || !itemsPerSecond) return undefined;
  return Math.round((Math.max(total - read, 0) / itemsPerSecond) * 1000);
}
