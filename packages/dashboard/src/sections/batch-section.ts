import { ConflictException } from '@nestjs/common';
import type { JobExecution, JobLauncher } from 'nestjs-async/batch';
import { inCleanContext } from 'nestjs-async/internal';
import { clip, type TaskText } from '../task-text.js';
import { PAGE_SIZE, type Page, type Section } from './section.js';

export function batchSection(launcher: JobLauncher, text: TaskText): Section {
  const toRow = (execution: JobExecution): object => {
    const { id, job, status, isStopping, isRestartable, startedAt, endedAt, steps } = execution;
    return {
      ...{ id, job, status, isStopping, isRestartable, startedAt, endedAt, steps },
      error: execution.error && clip(execution.error),
      arguments: text.argumentsOf(job, [execution.params]),
    };
  };

  return {
    views: {
      async batches({ after }): Promise<Page<object>> {
        const { items, next } = await launcher.executions({ after, limit: PAGE_SIZE });
        return { items: items.map(toRow), next, now: Date.now() };
      },
    },
    actions: {
      async 'stop-batch'(query) {
        const wasRunning = await launcher.stop(query.text('id'));
        if (!wasRunning) throw new ConflictException('That execution is not running.');
      },
      // The job is not the operator's, so it gets none of their request's context.
      async 'restart-batch'(query) {
        await inCleanContext(() => launcher.restart(query.text('id')));
      },
    },
  };
}
