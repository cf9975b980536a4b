import { linkTo } from './address.js';
import { h } from './dom.js';
import { count, duration, errorText, link, plural } from './format.js';
import { durableProblem, hasWaitingCalls, isBehind, trendOf } from './status.js';

const SHOWN = 5;

/** The outbox holds a few rows whenever transactions commit. */
const OUTBOX_BACKLOG = 100;

/** The stores that do not answer. */
export function outagesOf({ outages, durable }) {
  const jobStore = durable?.error
    ? [{ store: 'job store', error: { summary: durable.error } }]
    : [];
  return [...jobStore, ...outages];
}

function outageAlert({ store, error }) {
  const text = `The ${store} is failing.`;
  return { key: store, tone: 'bad', title: 'Outage', text, error };
}

function queueAlert(stats, stalledQueues) {
  const { queue, ready, active, oldestWaiting, isPaused } = stats;
  const trend = trendOf(stats);
  const waiting =
    ready > 0
      ? `${plural(ready, 'job')} waiting, the oldest for ${duration(oldestWaiting)}${trend ? `; ${trend}` : ''}.`
      : 'No job is waiting.';
  const alert = (tone, title, text) => {
    const to = linkTo('jobs', { queue, state: 'waiting' });
    return { key: `queue ${queue}`, tone, title, text: [link(to, queue), `: ${text}`] };
  };
  if (stalledQueues.includes(queue)) {
    return alert('bad', 'Stalled', `this process cannot start its jobs. ${waiting}`);
  }
  if (isPaused) return alert('warn', 'Paused', waiting);
  const idle = active === 0 ? ' None is running.' : '';
  return isBehind(stats) && alert('warn', 'Backlog', waiting + idle);
}

function executorAlerts(executor) {
  const { name, queued, held, justRejected, aborted } = executor;
  const alert = (tone, title, text) => ({
    key: `${title} ${name}`,
    tone,
    title,
    text: `${name}: ${text}`,
  });
  const ofThem = held > 0 ? `, ${count(held)} of them held until its queue has room` : '';
  return [
    justRejected > 0 &&
      alert('bad', 'Rejecting', `${plural(justRejected, 'call')} refused in the last 10 s.`),
    hasWaitingCalls(executor) &&
      alert('warn', 'Backlog', `${plural(queued, 'call')} waiting in this process${ofThem}.`),
    aborted > 0 && alert('warn', 'Stuck', `${plural(aborted, 'task')} aborted, but still running.`),
  ];
}

function outboxAlert({ outboxBacklog, error }) {
  const isPilingUp = outboxBacklog >= (error ? 1 : OUTBOX_BACKLOG);
  const text = isPilingUp && `${plural(outboxBacklog, 'committed job')} not in a queue yet.`;
  return isPilingUp && { key: 'outbox', tone: 'warn', title: 'Outbox', text };
}

function batchAlert(job) {
  const text = [link(linkTo('batch'), job), ': its latest execution has failed.'];
  return { key: `batch ${job}`, tone: 'warn', title: 'Batch', text };
}

/** What needs an operator now, the worst first. */
export function alertsView(status) {
  const { process, durable = {}, batch } = status;
  const { stalledQueues = [] } = durable;
  // In an outage the figures of the queues are old.
  const queues = durableProblem() ? [] : (durable.queues ?? []);
  const longestFirst = queues.toSorted((one, other) => other.oldestWaiting - one.oldestWaiting);
  const alerts = [
    ...outagesOf(status).map(outageAlert),
    ...longestFirst.map((queue) => queueAlert(queue, stalledQueues)),
    outboxAlert(durable),
    ...process.executors.flatMap(executorAlerts),
    ...(batch?.failed ?? []).map(batchAlert),
  ]
    .filter(Boolean)
    .sort((one, other) => (other.tone === 'bad') - (one.tone === 'bad'));

  const row = ({ key, tone, title, text, error }) =>
    h('li', { key, class: tone }, h('b', {}, title), h('div', {}, text, errorText(error)));
  const more = alerts.length - SHOWN;
  return [
    alerts.slice(0, SHOWN).map(row),
    more > 0 && h('li', { key: 'more', class: 'plain' }, `And ${count(more)} more.`),
  ];
}
