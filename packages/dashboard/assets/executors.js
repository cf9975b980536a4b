import { chart } from './chart.js';
import { h } from './dom.js';
import { badge, count, outcomes } from './format.js';
import { backlogOf, isBehind, knownQueues } from './status.js';

/** @param stored the durable queue that it serves, if any */
function stateOf({ active, queued, maxPoolSize, queueCapacity, justRejected }, stored) {
  if (justRejected > 0) return badge('Rejecting', 'bad');
  if (stored?.isPaused) return badge('Paused', 'warn');
  if (stored && isBehind(stored)) return badge('Backlog', 'warn');
  const isFull = active >= (maxPoolSize ?? Infinity) && queued >= (queueCapacity ?? Infinity);
  if (isFull) return badge('Full', 'warn');
  if (queued > 0 || stored?.ready > 0) return badge('Queueing', 'warn');
  return active > 0 ? badge('Working', 'good') : badge('Idle');
}

const limit = (value) => `of ${value === null ? '∞' : count(value)}`;

const storedQueueOf = ({ queue }) => knownQueues().find((each) => each.queue === queue);

function executorRow(executor, seconds) {
  const { name, active, queued, held, retried, rejected, maxPoolSize, history } = executor;
  const figure = (kind, label, value, unit, values, { ceiling, isRate } = {}) => {
    const peak = Math.max(0, ...values);
    return h(
      'figure',
      { class: kind },
      h(
        'figcaption',
        {},
        h('span', { class: 'label' }, label),
        h('span', {}, h('b', {}, value === undefined ? '–' : count(value)), ` ${unit}`),
        h('span', { class: 'peak' }, peak > 0 && `peak ${count(peak)}${isRate ? '/s' : ''}`),
      ),
      chart({ label: `${label} of ${name}`, values, seconds, ceiling, group: name }),
    );
  };
  const stored = storedQueueOf(executor);
  const room = held > 0 ? `(${count(held)} held)` : limit(executor.queueCapacity);
  // A durable job waits in the store, not in its executor's queue, and is never rejected.
  const figures =
    executor.queue === undefined
      ? [
          figure('queued', 'Queue', queued, room, history.queued),
          figure('rejected', 'Rejected', rejected, 'in all', history.rejected, { isRate: true }),
        ]
      : [
          figure('queued', 'Backlog', stored?.ready, 'stored', backlogOf(executor.queue)),
          figure('rejected', 'Retried', retried, 'in all', history.retried, { isRate: true }),
        ];
  return h(
    'div',
    { key: name, class: 'executor', role: 'group', 'aria-label': name },
    h(
      'div',
      { class: 'identity' },
      h('h3', {}, name),
      stateOf(executor, stored),
      h('div', { class: 'note' }, outcomes({ ...executor, rejected: 0 }, ['completed', 'failed'])),
    ),
    figure('active', 'Load', active, limit(maxPoolSize), history.active, {
      ceiling: maxPoolSize ?? 1,
    }),
    figures,
  );
}

function unusedRow(executors) {
  const chip = ({ name, maxPoolSize, queueCapacity }) =>
    h(
      'li',
      { key: name, title: `Load 0 ${limit(maxPoolSize)}, queue 0 ${limit(queueCapacity)}` },
      name,
    );
  return h(
    'ul',
    { key: 'unused', class: 'unused' },
    h('li', { class: 'muted' }, 'No task yet'),
    executors.map(chip),
  );
}

/** The charts of a young process span less time, so that they are not mostly blank. */
export function executorsView({ executors, historySeconds }) {
  const used = executors.filter(({ history }) => history);
  const unused = executors.filter(({ history }) => !history);
  const minutes = Math.ceil(used[0].history.active.length / 60);
  const seconds = Math.min(minutes * 60, historySeconds);
  return {
    aside: h('span', { class: 'muted aside' }, `last ${seconds / 60} min`),
    body: [
      used.map((executor) => executorRow(executor, seconds)),
      unused.length > 0 && unusedRow(unused),
    ],
  };
}
