import { ConflictException } from '@nestjs/common';
import type { JobExecution, JobLauncher } from 'nestjs-async/batch';
import type { SharedReads } from '../shared-reads.js';
import { clip, storedErrorText, type Formatter } from '../text.js';
import { PAGE_SIZE, type PageView, type Section } from './section.js';

/** Several of a worker's polls. */
const UNTAKEN_MILLIS = 30_000;

export function batchSection(
  launcher: JobLauncher,
  formatter: Formatter,
  reads: SharedReads,
): Section {
  const readPage = (after?: string): ReturnType<JobLauncher['executions']> =>
    reads.get(`batches ${after ?? ''}`, () => launcher.executions({ after, limit: PAGE_SIZE }));

  function toRow(execution: JobExecution): object {
    const { id, job, status, isStopping, isRestartable, willResume, resumedBy, steps } = execution;
    const { startedAt, endedAt, error, errorDetails } = execution;
    return {
      ...{ id, job, status, isStopping, isRestartable, willResume, resumedBy, steps },
      ...{ startedAt, endedAt },
      error: errorDetails ? storedErrorText(errorDetails) : error && { summary: clip(error) },
      arguments: formatter.argumentsOf(job, [execution.params]),
    };
  }

  /** The jobs whose latest execution has failed and will not go on by itself, and those that lack a worker. */
  async function readStatus(): Promise<object> {
    const { items } = await readPage();
    const latest = items.filter((each) => each === items.find(({ job }) => job === each.job));
    const failed = latest.filter((each) => each.status === 'failed' && !each.willResume);
    const untaken = items.filter(
      ({ status, startedAt }) =>
        status === 'waiting' && Date.now() - startedAt.getTime() > UNTAKEN_MILLIS,
    );
    return {
      failed: failed.map(({ job }) => job),
      untaken: [...new Set(untaken.map(({ job }) => job))],
    };
  }

  return {
    status: { key: 'batch', store: 'batch repository', read: readStatus },
    views: {
      async batches({ after }): Promise<PageView<object>> {
        const { items, next } = await readPage(after);
        return { items: items.map(toRow), next, now: Date.now() };
      },
    },
    actions: {
      async 'stop-batch'(query) {
        const wasRunning = await launcher.stop(query.text('id'));
        if (!wasRunning) throw new ConflictException('That execution is not running.');
      },
      async 'restart-batch'(query) {
        await launcher.restart(query.text('id'));
      },
    },
  };
}
