import { NotFoundException } from '@nestjs/common';
import type { DeadLetter, DurableJobs } from 'nestjs-async/durable';
import { stackOf, summaryOf, type TaskText } from '../task-text.js';
import { PAGE_SIZE, pageOf, type Page, type Section } from './section.js';

function expectFound(wasFound: boolean): void {
  if (!wasFound) throw new NotFoundException('That dead letter was already retried or deleted.');
}

export function durableSection(jobs: DurableJobs, text: TaskText): Section {
  // A job may be dead just because its arguments cannot be read. It must still be listed.
  const argumentsOf = ({ id, name }: DeadLetter): Promise<string | undefined> =>
    jobs.argumentsOf(id).then(
      (args) => text.argumentsOf(name, args),
      () => '(the arguments cannot be read)',
    );

  return {
    views: {
      queues: async (query) =>
        pageOf(await jobs.queues(), query, (counts) => ({ id: counts.queue, ...counts })),

      async 'dead-letters'({ after }): Promise<Page<object>> {
        const page = await jobs.deadLetters({ after, limit: PAGE_SIZE });
        const items = [];
        // One at a time, to leave the pool's connections to the workers.
        for (const letter of page.items) {
          const { id, queue, name, attempts, failedAt, error } = letter;
          const failure = { error: summaryOf(error), stack: stackOf(error) };
          const shown = text.showsArguments ? await argumentsOf(letter) : undefined;
          items.push({ id, queue, name, attempts, failedAt, ...failure, arguments: shown });
        }
        return { items, next: page.next, now: Date.now() };
      },
    },
    actions: {
      'retry-dead-letter': async (query) => expectFound(await jobs.retry(query.text('id'))),
      'delete-dead-letter': async (query) => expectFound(await jobs.delete(query.text('id'))),
    },
  };
}
