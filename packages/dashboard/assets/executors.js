import { chart } from './chart.js';
import { h } from './dom.js';
import { badge, count, duration, note, sum } from './format.js';

function stateOf({ active, queued, maxPoolSize, queueCapacity, history }) {
  if (sum(history.rejected.slice(-5)) > 0) return badge('Rejecting', 'bad');
  const isFull = active >= (maxPoolSize ?? Infinity) && queued >= (queueCapacity ?? Infinity);
  if (isFull) return badge('Full', 'warn');
  if (queued > 0) return badge('Queueing', 'warn');
  return active > 0 ? badge('Working', 'good') : badge('Idle');
}

const limit = (value) => `of ${value === null ? '∞' : count(value)}`;

function executorRow(executor, seconds) {
  const { name, active, queued, completed, failed, rejected, maxPoolSize, history } = executor;
  const figure = (series, label, value, unit, ceiling) => {
    const values = history[series];
    const peak = Math.max(...values);
    return h(
      'figure',
      { class: series },
      h(
        'figcaption',
        {},
        h('span', { class: 'label' }, label),
        h('span', {}, h('b', {}, count(value)), ` ${unit}`),
        h(
          'span',
          { class: 'peak' },
          peak > 0 && `peak ${count(peak)}${series === 'rejected' ? '/s' : ''}`,
        ),
      ),
      chart({ label: `${label} of ${name}`, values, seconds, ceiling, group: name }),
    );
  };
  return h(
    'div',
    { key: name, class: 'executor', role: 'group', 'aria-label': name },
    h(
      'div',
      { class: 'identity' },
      h('h3', {}, name),
      stateOf(executor),
      note(`${count(completed)} completed · ${count(failed)} failed`),
    ),
    figure('active', 'Load', active, limit(maxPoolSize), maxPoolSize ?? 1),
    figure('queued', 'Queue', queued, limit(executor.queueCapacity)),
    figure('rejected', 'Rejected', rejected, 'in all'),
  );
}

/** Rows of blank charts would push the rest of the page out of sight. */
const isUnused = ({ name, active, completed, failed, rejected }) =>
  name !== 'default' && active + completed + failed + rejected === 0;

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
  const minutes = Math.ceil(executors[0].history.active.length / 60);
  const seconds = Math.min(minutes * 60, historySeconds);
  const unused = executors.filter(isUnused);
  const used = executors.filter((executor) => !isUnused(executor));
  return {
    aside: h('span', { class: 'muted aside' }, `last ${seconds / 60} min`),
    body: [
      used.map((executor) => executorRow(executor, seconds)),
      unused.length > 0 && unusedRow(unused),
    ],
  };
}

export function summaryView({ executors, oldest, historySeconds }) {
  const now = (figure) => sum(executors.map((executor) => executor[figure]));
  const lately = (figure) => sum(executors.flatMap(({ history }) => history[figure]));
  const tile = (label, value, detail, tone) =>
    h(
      'div',
      { class: 'tile' },
      h('dt', {}, label),
      h('dd', { class: `value ${tone ?? ''}` }, value),
      h('dd', { class: 'note' }, detail),
    );
  const outcomes = (label, figure, tone) => {
    const total = lately(figure);
    return tile(label, count(total), `last ${historySeconds / 60} min`, total > 0 ? tone : '');
  };
  return [
    tile('Running', count(now('active')), 'in this process'),
    tile('Queued', count(now('queued')), 'for a worker'),
    tile('Oldest task', oldest ? duration(oldest.age) : '–', oldest?.name ?? 'nothing runs'),
    outcomes('Completed', 'completed'),
    outcomes('Failed', 'failed', 'bad'),
    outcomes('Rejected', 'rejected', 'bad'),
  ];
}
