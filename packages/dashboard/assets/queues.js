import { actionButton, confirmed, taskButton } from './actions.js';
import { linkTo } from './address.js';
import { byId, h } from './dom.js';
import { badge, count, duration, link, note, outcomes, titled } from './format.js';
import { bulkButton } from './job-actions.js';
import { CLUSTER } from './panel.js';
import { ask } from './server.js';
import { durableProblem, isBehind, knownQueues, lacksWorker, latestStatus } from './status.js';

const PAGE_SIZE = 10;

const needsAttention = (queue) => queue.isPaused || isBehind(queue) || lacksWorker(queue);

/**
 * Reads from the status, so that the table and the warnings above it have the same figures. Each
 * queue keeps the place that it had when it was first seen, so that no button moves.
 */
function queueReader() {
  const order = new Set();
  return async (after) => {
    if (durableProblem()) throw new Error(durableProblem());
    const { durable, now } = latestStatus();
    if (!durable.queues) throw new Error('The jobs are still being counted.');
    const known = knownQueues();
    const first = known.length > PAGE_SIZE ? known.filter(needsAttention) : [];
    for (const { queue } of [...first, ...known]) order.add(queue);
    const byName = new Map(known.map((stats) => [stats.queue, { id: stats.queue, ...stats }]));
    const all = [...order].flatMap((queue) => byName.get(queue) ?? []);
    const end = Number(after) + PAGE_SIZE;
    const next = end < all.length ? String(end) : undefined;
    return { items: all.slice(Number(after), end), next, total: all.length, now };
  };
}

function queueCell(stats) {
  const { queue, isPaused, concurrency } = stats;
  return titled(
    [
      link(linkTo('jobs', { queue }), queue),
      isPaused ? badge('Paused', 'warn') : isBehind(stats) && badge('Backlog', 'warn'),
      lacksWorker(stats) && badge('No worker', 'bad'),
    ],
    note(concurrency && `concurrency set to ${count(concurrency)}`),
  );
}

function jobCount(label, field, state, toneOf = () => '') {
  const cell = (stats) => {
    if (stats[field] === 0) return h('span', { class: 'muted' }, '0');
    const href = linkTo('jobs', { queue: stats.queue, state });
    return h('a', { href, class: toneOf(stats) }, count(stats[field]));
  };
  return { label, kind: 'number narrow', cell };
}

function pauseButton({ queue, isPaused }) {
  const [label, action, done] = isPaused
    ? ['Resume', 'resume-queue', `Resumed ${queue}.`]
    : ['Pause', 'pause-queue', `Paused ${queue} in every process. Running jobs go on.`];
  return actionButton({ label, subject: queue, action, parameters: { queue }, done });
}

function concurrencyButton({ queue, concurrency }) {
  async function run() {
    const mount = (input) => (input.value = concurrency ?? '');
    const field = h('input', { id: 'concurrency', inputmode: 'numeric', autofocus: '', mount });
    const details = [
      h('label', {}, 'Jobs at a time, in each process', field),
      h('p', {}, 'It holds after a restart too. Leave it empty to use the configured value.'),
    ];
    const question = `Set the concurrency of ${queue}`;
    let value;
    function submit() {
      value = byId('concurrency').value.trim();
      return ask('POST', 'set-concurrency', { queue, concurrency: value });
    }
    const dialog = { question, details, label: 'Set', isDangerous: false, submit };
    if (!(await confirmed(dialog))) return undefined;
    return `The concurrency of ${queue} is now ${value || 'the configured one'}.`;
  }
  return taskButton({ label: 'Concurrency', subject: `of ${queue}`, run });
}

export const queueList = () => ({
  view: 'queues',
  title: 'Durable queues',
  scope: CLUSTER,
  read: queueReader(),
  every: 2000,
  empty: 'There is no queue yet.',
  footnote:
    "Last hour shows activity: it lags by two seconds, and can miss a killed worker's last two. " +
    'The counts under Jobs are exact.',
  columns: [
    { label: 'Queue', kind: 'main', cell: queueCell },
    jobCount('Waiting', 'ready', 'waiting', (stats) => (isBehind(stats) ? 'warn strong' : '')),
    {
      label: 'Oldest',
      kind: 'number time',
      cell: ({ ready, oldestWaiting }) =>
        ready > 0 ? duration(oldestWaiting) : h('span', { class: 'muted' }, '–'),
    },
    jobCount('Delayed', 'delayed', 'delayed'),
    jobCount('Running', 'active', 'running'),
    jobCount('Dead', 'deadLetters', 'dead', () => 'bad strong'),
    {
      label: 'Last hour',
      kind: 'outcomes',
      cell: ({ lastHour }) =>
        outcomes({ ...lastHour, failed: lastHour.dead }, ['completed', 'failed']),
    },
    {
      label: 'Actions',
      kind: 'actions',
      cell: (stats) => [concurrencyButton(stats), pauseButton(stats)],
    },
  ],
});

const filterOf = ({ queue, name, error }) => ({ queue, name, error, state: 'dead' });

export const deadLetterGroups = {
  view: 'dead-letter-groups',
  title: 'Dead letters',
  scope: CLUSTER,
  every: 3000,
  empty: 'There are no dead letters.',
  columns: [
    {
      label: 'Method and error',
      kind: 'main',
      cell: (group) =>
        titled(
          link(
            linkTo('jobs', filterOf(group)),
            group.name,
            ' · ',
            h('span', { class: 'bad' }, group.error),
          ),
        ),
    },
    { label: 'Queue', cell: ({ queue }) => queue },
    { label: 'Jobs', kind: 'number narrow', cell: (group) => count(group.count) },
    {
      label: 'Actions',
      kind: 'actions',
      cell: (group) => ['retry', 'delete'].map((action) => bulkButton(action, filterOf(group))),
    },
  ],
};
