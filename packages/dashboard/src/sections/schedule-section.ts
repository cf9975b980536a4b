import { inCleanContext } from 'nestjs-async/internal';
import type { JobInfo, Scheduler } from 'nestjs-async/scheduling';
import { summaryOf } from '../task-text.js';
import { pageOf, type Section } from './section.js';

function toRow({
  name,
  trigger,
  state,
  running,
  locked,
  lastRun,
  nextRun,
  missed,
}: JobInfo): object {
  const last = lastRun && {
    outcome: lastRun.outcome,
    startedAt: lastRun.startedAt,
    endedAt: lastRun.endedAt,
    error: lastRun.outcome === 'failed' ? summaryOf(lastRun.error) : undefined,
  };
  return { id: name, name, trigger, state, running, locked, last, nextRun, missed };
}

export function scheduleSection(scheduler: Scheduler): Section {
  return {
    views: { schedules: (query) => pageOf(scheduler.list(), query, toRow) },
    actions: {
      'run-schedule'(query) {
        const { name } = scheduler.get(query.text('name'));
        // The run may take hours. Not awaited, its failure goes to `onUncaughtError` as a tick's does.
        void inCleanContext(() => scheduler.runNow(name));
      },
      'pause-schedule': (query) => scheduler.pause(query.text('name')),
      'resume-schedule': (query) => scheduler.resume(query.text('name')),
    },
  };
}
