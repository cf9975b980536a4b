import { NotFoundException } from '@nestjs/common';
import type { StoredSchedules } from 'nestjs-async/durable';
import type { SharedReads } from '../shared-reads.js';
import { PAGE_SIZE, type PageView, type Section } from './section.js';

function expectFound(wasFound: boolean): void {
  if (!wasFound) throw new NotFoundException('That schedule was removed.');
}

export function storedScheduleSection(schedules: StoredSchedules, reads: SharedReads): Section {
  return {
    views: {
      async 'stored-schedules'({ after }): Promise<PageView<object>> {
        const { items, next } = await reads.get(`stored-schedules ${after ?? ''}`, () =>
          schedules.list({ after, limit: PAGE_SIZE }),
        );
        return { items: items.map((each) => ({ id: each.key, ...each })), next, now: Date.now() };
      },
    },
    actions: {
      'pause-stored-schedule': async (query) =>
        expectFound(await schedules.pause(query.text('key'))),
      'resume-stored-schedule': async (query) =>
        expectFound(await schedules.resume(query.text('key'))),
    },
  };
}
