import { badge, code, count, duration, errorText, moment, note, titled } from './format.js';
import { THIS_PROCESS } from './panel.js';

function progressOf({ isAborted, retryIn, attempt }) {
  if (isAborted) return badge('Aborted, still running', 'bad');
  if (retryIn !== undefined) return badge(`Retry in ${duration(retryIn)}`, 'warn');
  return attempt > 1 && badge(`Attempt ${attempt}`, 'warn');
}

export const running = {
  view: 'running',
  title: 'Running tasks',
  scope: THIS_PROCESS,
  isHalf: true,
  every: 1000,
  empty: 'Nothing is running.',
  columns: [
    {
      label: 'Task',
      kind: 'main',
      cell: (task) =>
        titled(
          [task.name, progressOf(task)],
          code(task.arguments),
          note(task.lastError, 'one-line'),
        ),
    },
    { label: 'Worker', cell: (task) => task.worker },
    { label: 'Age', kind: 'number time', cell: (task) => duration(task.age) },
  ],
};

const KINDS = { rejected: badge('Rejected', 'warn'), recovered: badge('Sent to @Recover') };

export const failures = {
  view: 'failures',
  title: 'Recent failures',
  scope: THIS_PROCESS,
  isHalf: true,
  every: 1000,
  empty: 'Nothing has failed.',
  columns: [
    {
      label: 'Task',
      kind: 'main',
      cell: ({ name, kind, error, stack, arguments: shown }) =>
        titled([name, KINDS[kind]], code(shown), errorText(error, stack)),
    },
    { label: 'Times', kind: 'number narrow', cell: (failure) => count(failure.count) },
    { label: 'Last', kind: 'number time', cell: ({ lastAt }, now) => moment(lastAt, now) },
  ],
};
