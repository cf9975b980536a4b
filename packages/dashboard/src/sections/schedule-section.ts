import { endsWithin } from 'nestjs-async/internal';
import type { JobInfo, Scheduler } from 'nestjs-async/scheduling';
import type { SharedReads } from '../shared-reads.js';
import { errorText } from '../text.js';
import { sliceOf, type Section } from './section.js';

/** The list is this process's own, so a silent lock store must not hold it up. */
const REFRESH_MILLIS = 500;

function toRow(schedule: JobInfo): object {
  const { name, trigger, state, running, locked, lastRun, nextRun, missed, lockFailure } = schedule;
  const last = lastRun && {
    outcome: lastRun.outcome,
    startedAt: lastRun.startedAt,
    endedAt: lastRun.endedAt,
    error: lastRun.outcome === 'failed' ? errorText(lastRun.error) : undefined,
  };
  return {
    ...{ id: name, name, trigger, state, running, locked, last, nextRun, missed },
    canPauseInCluster: schedule.canPauseInCluster,
    pausedInCluster: schedule.pausedInCluster,
    lockFailure: lockFailure && { at: lockFailure.at, error: errorText(lockFailure.error) },
  };
}

export function scheduleSection(scheduler: Scheduler, reads: SharedReads): Section {
  /** Asks the lock store about one schedule, since the next tick may be a day away. */
  async function probeLockStore(): Promise<object> {
    const locked = scheduler
      .list()
      .filter((schedule) => schedule.locked && schedule.state !== 'disabled');
    const probe =
      locked.find((schedule) => schedule.canPauseInCluster) ??
      locked.find((schedule) => schedule.lockFailure);
    if (!probe) return {};
    await scheduler.refresh([probe.name]);
    const failure = scheduler.has(probe.name) && scheduler.get(probe.name).lockFailure;
    if (failure) throw failure.error;
    return {};
  }

  return {
    status: {
      key: 'schedules',
      store: 'lock store',
      read: () => reads.get('lock-store', probeLockStore),
    },
    views: {
      async schedules(query) {
        // Another process may have paused one of them.
        const names = sliceOf(scheduler.list(), query, (schedule) => schedule.name).items;
        const key = JSON.stringify(['schedules', names]);
        await endsWithin(
          REFRESH_MILLIS,
          reads.get(key, () => scheduler.refresh(names)),
        );
        return sliceOf(scheduler.list(), query, toRow);
      },
    },
    actions: {
      'run-schedule'(query) {
        const { name } = scheduler.get(query.text('name'));
        // The run may take hours. Not awaited, its failure goes to `onUncaughtError` as a tick's does.
        void scheduler.runNow(name);
      },
      'pause-schedule'(query) {
        const { name, canPauseInCluster } = scheduler.get(query.text('name'));
        return canPauseInCluster ? scheduler.pauseInCluster(name) : scheduler.pause(name);
      },
      'resume-schedule'(query) {
        const { name, canPauseInCluster } = scheduler.get(query.text('name'));
        return canPauseInCluster ? scheduler.resumeInCluster(name) : scheduler.resume(name);
      },
    },
  };
}
