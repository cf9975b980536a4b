import { actionButton } from './actions.js';
import { h } from './dom.js';
import {
  badge,
  code,
  count,
  duration,
  errorText,
  moment,
  note,
  progressBar,
  titled,
} from './format.js';
import { CLUSTER } from './panel.js';

const STATUSES = {
  waiting: ['Waiting for a worker', 'plain'],
  pending: ['Pending', 'plain'],
  running: ['Running', 'busy'],
  completed: ['Completed', 'good'],
  stopped: ['Stopped', 'warn'],
  failed: ['Failed', 'bad'],
};

/** `undefined`, for a step that is under way and has no total, makes the bar indeterminate. */
function shareDone({ status, read, total }) {
  if (status === 'completed') return 1;
  if (total) return Math.min(read / total, 1);
  return read > 0 || status === 'running' ? undefined : 0;
}

function stepView(step) {
  const { name, status, read, total, filtered, skipped, itemsPerSecond, millisLeft } = step;
  const [statusText, tone] = STATUSES[status];
  const facts = [
    total ? `${count(read)} of ${count(total)}` : read > 0 && `${count(read)} read`,
    filtered > 0 && `${count(filtered)} filtered`,
    skipped > 0 && `${count(skipped)} skipped`,
    status === 'running' && itemsPerSecond > 0 && `${count(itemsPerSecond)}/s`,
    millisLeft > 0 && `${duration(millisLeft)} left`,
  ].filter(Boolean);
  return h(
    'div',
    { key: name, class: 'step' },
    h('span', {}, name),
    note(facts.join(' · ') || statusText.toLowerCase()),
    progressBar(shareDone(step), `${name}: ${statusText}`, tone),
  );
}

function action({ id, job, status, isStopping, isRestartable, willResume }) {
  const button = (label, action, done) =>
    actionButton({ label, subject: `${job} #${id}`, action, parameters: { id }, done });
  if (status === 'waiting' || willResume) return button('Stop', 'stop-batch', `${job} is stopped.`);
  if (isRestartable) return button('Restart', 'restart-batch', `${job} goes on where it ended.`);
  const isStoppable = status === 'running' && !isStopping;
  return isStoppable && button('Stop', 'stop-batch', `${job} will stop between two chunks.`);
}

export const batches = {
  view: 'batches',
  title: 'Batch executions',
  scope: CLUSTER,
  every: 2000,
  empty: 'No batch job has run yet.',
  columns: [
    {
      label: 'Job',
      kind: 'main',
      cell: ({ id, job, status, isStopping, willResume, resumedBy, error, arguments: shown }) =>
        titled(
          [
            job,
            note(`#${id}`),
            isStopping ? badge('Stopping', 'warn') : badge(...STATUSES[status]),
            willResume && badge('Will resume', 'busy'),
            resumedBy && note(`continued as #${resumedBy}`),
          ],
          code(shown),
          errorText(error),
        ),
    },
    { label: 'Steps', kind: 'main', cell: ({ steps }) => steps.map(stepView) },
    {
      label: 'Started',
      kind: 'number',
      cell: ({ startedAt, endedAt }, now) => [
        moment(startedAt, now),
        endedAt && note(`took ${duration(new Date(endedAt) - new Date(startedAt))}`),
      ],
    },
    { label: 'Actions', kind: 'actions', cell: action },
  ],
};
