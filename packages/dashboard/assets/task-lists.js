import { linkTo } from './address.js';
import { h } from './dom.js';
import { badge, code, duration, errorText, link, moment, outcomes, sum, titled } from './format.js';
import { THIS_PROCESS } from './panel.js';

function progressOf({ isAborted, retryIn, attempt }) {
  if (isAborted) return badge('Aborted, still running', 'bad');
  if (retryIn !== undefined) return badge(`Retry in ${duration(retryIn)}`, 'warn');
  return attempt > 1 && badge(`Attempt ${attempt}`, 'warn');
}

function taskCell(task) {
  const { name, jobId, lastError } = task;
  return titled(
    [jobId ? link(linkTo('job', { id: jobId }), name) : name, progressOf(task)],
    code(task.arguments),
    errorText(lastError, { tone: 'error quiet' }),
  );
}

export const running = {
  view: 'running',
  title: 'Running tasks',
  scope: THIS_PROCESS,
  isHalf: true,
  every: 1000,
  empty: 'Nothing is running.',
  columns: [
    { label: 'Task', kind: 'main', cell: taskCell },
    { label: 'Worker', cell: (task) => task.worker },
    { label: 'Age', kind: 'number time', cell: (task) => duration(task.age) },
  ],
};

function failureCell({ name, error, counts, arguments: shown }) {
  const heading = sum(Object.values(counts)) > 1 && 'The first of this kind:';
  return titled(
    name,
    h('div', { class: 'note' }, outcomes(counts)),
    code(shown),
    errorText(error, { heading }),
  );
}

export const failures = {
  view: 'failures',
  title: 'Recent failures',
  scope: THIS_PROCESS,
  isHalf: true,
  every: 1000,
  empty: 'Nothing has failed.',
  columns: [
    { label: 'Task', kind: 'main', cell: failureCell },
    { label: 'Last', kind: 'number time', cell: ({ lastAt }, now) => moment(lastAt, now) },
  ],
};
