import { linkTo } from './address.js';
import { h } from './dom.js';
import { count, duration, link, plural, sum } from './format.js';
import { hasWaitingCalls, isBehind } from './status.js';

function tile(label, value, detail, { tone = '', to } = {}) {
  return h(
    'div',
    { class: 'tile' },
    h('dt', {}, to ? link(to, label) : label),
    h('dd', { class: `value ${value > 0 ? tone : ''}` }, value === undefined ? '–' : count(value)),
    h('dd', { class: 'note' }, detail),
  );
}

/** @param queues `undefined` while they are not known, and `null` without durable jobs */
export function summaryView({ executors, recent, oldestAge, historySeconds }, queues) {
  const total = (rows, figure) => sum(rows.map((row) => row[figure]));
  const calls = total(executors, 'queued');
  const jobs = queues ? total(queues, 'ready') : undefined;
  const outcome = (label, figure, tone) =>
    tile(label, recent[figure], `this process, ${historySeconds / 60} min`, { tone });
  const waitingDetail = queues
    ? `${plural(jobs, 'job')} · ${plural(calls, 'call')}`
    : 'in this process';
  const hasBacklog = executors.some(hasWaitingCalls) || queues?.some(isBehind);
  return [
    tile('Waiting', calls + (jobs ?? 0), waitingDetail, { tone: hasBacklog ? 'warn' : '' }),
    tile(
      'Running',
      total(executors, 'active'),
      oldestAge === undefined ? 'this process' : `oldest ${duration(oldestAge)}`,
    ),
    outcome('Completed', 'completed'),
    outcome('Retried', 'retried', 'warn'),
    outcome('Recovered', 'recovered', 'warn'),
    outcome('Failed', 'failed', 'bad'),
    outcome('Rejected', 'rejected', 'bad'),
    queues !== null &&
      tile('Dead letters', queues && total(queues, 'deadLetters'), 'in the cluster', {
        tone: 'bad',
        to: linkTo('jobs', { state: 'dead' }),
      }),
  ];
}
