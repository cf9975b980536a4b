// What needs an operator now, worked out from the status.

import { linkTo } from './address.js';
import { count, duration, link, plural } from './format.js';
import { durableProblem, hasWaitingCalls, isBehind, lacksWorker, trendOf } from './status.js';

/** Each kind's title and tone, the worst first. */
const KINDS = {
  outage: ['Outage', 'bad'],
  stalled: ['Stalled', 'bad'],
  noWorker: ['No worker', 'bad'],
  failing: ['Failing', 'bad'],
  rejecting: ['Rejecting', 'bad'],
  dead: ['Dead letters', 'bad'],
  backlog: ['Backlog', 'warn'],
  paused: ['Paused', 'warn'],
  outbox: ['Outbox', 'warn'],
  stuck: ['Stuck', 'warn'],
  batch: ['Batch', 'warn'],
  pausedEmpty: ['Paused', 'plain'],
};

const RANKS = Object.keys(KINDS);

const LIMITS = { rate: 'a rate limit', concurrency: 'a concurrency limit', order: 'an order key' };

/** The outbox holds a few rows whenever transactions commit. */
const OUTBOX_BACKLOG = 100;

/** `size` orders the problems of one kind. */
function problem(kind, subject, text, { size = 0, error } = {}) {
  const [title, tone] = KINDS[kind];
  return { key: `${kind} ${subject}`, rank: RANKS.indexOf(kind), size, title, tone, text, error };
}

/** The stores that do not answer. */
export function outagesOf({ outages, durable }) {
  const jobStore = durable?.error
    ? [{ store: 'job store', error: { summary: durable.error } }]
    : [];
  return [...jobStore, ...outages];
}

const outageProblem = ({ store, error }) =>
  problem('outage', store, `The ${store} is failing.`, { error });

/** Why a queue's waiting jobs do not start. */
function causesOf({ backlog, limits }) {
  const causes = [
    [backlog.noWorker, 'a worker that can run them'],
    [backlog.limit, limits.map((limit) => LIMITS[limit]).join(' or ') || 'a limit or a key'],
    [backlog.slot, 'a free slot'],
  ].filter(([jobs]) => jobs > 0);
  if (causes.length === 0) return '';
  if (causes.length === 1) return ` They wait for ${causes[0][1]}.`;
  return ` Waiting: ${causes.map(([jobs, cause]) => `${count(jobs)} for ${cause}`).join(', ')}.`;
}

function queueProblem(stats, stalledQueues) {
  const { queue, ready, delayed, oldestWaiting, isPaused, workers } = stats;
  const trend = trendOf(stats);
  const waiting =
    ready > 0
      ? `${plural(ready, 'job')} waiting, the oldest for ${duration(oldestWaiting)}${trend ? `; ${trend}` : ''}.`
      : 'No job is waiting.';
  const about = (kind, text, state = 'waiting') => {
    const to = linkTo('jobs', { queue, state });
    return problem(kind, queue, [link(to, queue), `: ${text}`], { size: oldestWaiting });
  };
  if (stalledQueues.includes(queue)) {
    return about('stalled', `this process cannot start its jobs. ${waiting}`);
  }
  if (lacksWorker(stats)) {
    if (workers > 0) return about('noWorker', waiting + causesOf(stats));
    const cause = `no worker serves this queue${isPaused ? ', and it is paused' : ''}.`;
    if (ready > 0) return about('noWorker', `${cause} ${waiting}`);
    if (delayed === 0) return about('noWorker', `${cause} A stored schedule is due.`);
    return about('noWorker', `${cause} ${plural(delayed, 'job')} delayed.`, 'delayed');
  }
  if (isPaused) return about(ready > 0 ? 'paused' : 'pausedEmpty', waiting);
  return isBehind(stats) && about('backlog', waiting + causesOf(stats));
}

function failingProblem({ queue, name, failed, attempts }) {
  const text = `: ${count(failed)} of its last ${count(attempts)} attempts have failed.`;
  const to = linkTo('jobs', { queue, name });
  return problem('failing', `${queue} ${name}`, [link(to, name), text], { size: failed });
}

function deadProblem({ queue, name, count: jobs, minutes }) {
  const text = `: ${plural(jobs, 'new dead letter')} in the last ${minutes} min.`;
  const to = linkTo('jobs', { queue, name, state: 'dead' });
  return problem('dead', `${queue} ${name}`, [link(to, name), text], { size: jobs });
}

function executorProblems(executor) {
  const { name, queued, held, justRejected, aborted } = executor;
  const about = (kind, text) => problem(kind, `executor ${name}`, `${name}: ${text}`);
  const ofThem = held > 0 ? `, ${count(held)} of them held until its queue has room` : '';
  return [
    justRejected > 0 &&
      about('rejecting', `${plural(justRejected, 'call')} refused in the last 10 s.`),
    hasWaitingCalls(executor) &&
      about('backlog', `${plural(queued, 'call')} waiting in this process${ofThem}.`),
    aborted > 0 && about('stuck', `${plural(aborted, 'task')} aborted, but still running.`),
  ];
}

function outboxProblem({ outboxBacklog, error }) {
  if (!(outboxBacklog >= (error ? 1 : OUTBOX_BACKLOG))) return undefined;
  return problem('outbox', '', `${plural(outboxBacklog, 'committed job')} not in a queue yet.`);
}

const batchProblem = (job) =>
  problem('batch', job, [link(linkTo('batch'), job), ': its latest execution has failed.']);

function untakenProblem(job) {
  const text = ': no worker has taken this batch job. None has it, or none has a free slot.';
  return problem('batch', `untaken ${job}`, [link(linkTo('batch'), job), text]);
}

/** The worst first. */
export function problemsOf(status) {
  const { process, durable = {}, batch } = status;
  // In an outage the job store's figures are old.
  const current = durableProblem() ? {} : durable;
  const { queues = [], failing = [], newlyDead = [], stalledQueues = [] } = current;
  return [
    ...outagesOf(status).map(outageProblem),
    ...queues.map((queue) => queueProblem(queue, stalledQueues)),
    ...failing.map(failingProblem),
    ...newlyDead.map(deadProblem),
    outboxProblem(durable),
    ...process.executors.flatMap(executorProblems),
    ...(batch?.failed ?? []).map(batchProblem),
    ...(batch?.untaken ?? []).map(untakenProblem),
  ]
    .filter(Boolean)
    .sort((one, other) => one.rank - other.rank || other.size - one.size);
}
