import { actionButton } from './actions.js';
import { badge, code, count, errorText, moment, note, titled } from './format.js';
import { CLUSTER } from './panel.js';

const figure = (label, field) => ({ label, kind: 'number', cell: (row) => count(row[field]) });

export const queues = {
  view: 'queues',
  title: 'Durable queues',
  scope: CLUSTER,
  every: 2000,
  empty: 'There is no queue yet.',
  columns: [
    { label: 'Queue', kind: 'main', cell: ({ queue }) => titled(queue) },
    figure('Ready', 'ready'),
    figure('Delayed', 'delayed'),
    figure('Running', 'active'),
    {
      label: 'Dead letters',
      kind: 'number',
      cell: (row) => (row.deadLetters > 0 ? badge(count(row.deadLetters), 'bad') : '0'),
    },
  ],
};

function actions({ id, name, queue }) {
  const letter = { subject: `${name} ${id}`, parameters: { id } };
  return [
    actionButton({
      ...letter,
      label: 'Retry',
      action: 'retry-dead-letter',
      done: `${name} is back in the queue ${queue}.`,
    }),
    actionButton({
      ...letter,
      label: 'Delete',
      action: 'delete-dead-letter',
      done: `Deleted the dead letter of ${name}.`,
      confirm: {
        question: 'Delete this dead letter?',
        consequence: `The job ${name} (${id}) will never run. This cannot be undone.`,
      },
    }),
  ];
}

export const deadLetters = {
  view: 'dead-letters',
  title: 'Dead letters',
  scope: CLUSTER,
  every: 2000,
  empty: 'There are no dead letters.',
  columns: [
    {
      label: 'Job',
      kind: 'main',
      cell: ({ id, name, error, stack, arguments: shown }) =>
        titled([name, note(id)], code(shown), errorText(error, stack)),
    },
    { label: 'Queue', cell: ({ queue }) => queue },
    { label: 'Failed', cell: ({ failedAt }, now) => moment(failedAt, now) },
    { label: 'Attempts', kind: 'number narrow', cell: ({ attempts }) => count(attempts) },
    { label: 'Actions', kind: 'actions', cell: actions },
  ],
};
