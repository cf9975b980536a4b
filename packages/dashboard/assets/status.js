// The latest answer of the `status` view, which the top of every page and the overview share.

import { count, duration } from './format.js';

const HISTORY_SECONDS = 300;
const TREND_SECONDS = 30;

/** A queue is behind with this many jobs waiting, or when its oldest has waited this long. */
const BEHIND = { jobs: 100, millis: 30_000 };

const listeners = new Set();

/** By queue, its waiting jobs for each second since this page was opened. */
const backlogs = new Map();

let status;

export const latestStatus = () => status;

export const knownQueues = () => status?.durable?.queues ?? [];

export function onStatus(listener, signal) {
  listeners.add(listener);
  signal.addEventListener('abort', () => listeners.delete(listener));
}

export function noteStatus(next, isRoutine) {
  const seconds = status ? Math.floor(next.now / 1000) - Math.floor(status.now / 1000) : 1;
  // While the store is down, its last figures say more than none.
  const queues = next.durable?.queues ?? status?.durable?.queues;
  status = queues ? { ...next, durable: { ...next.durable, queues } } : next;
  for (const { queue, ready } of knownQueues()) {
    // After a long gap nothing is known about the time between.
    const earlier = seconds > TREND_SECONDS ? [] : backlogOf(queue);
    const added = Array(earlier.length > 0 ? Math.max(seconds, 0) : 1).fill(ready);
    backlogs.set(queue, [...earlier, ...added].slice(-HISTORY_SECONDS));
  }
  for (const listener of listeners) listener(isRoutine);
}

export const backlogOf = (queue) => backlogs.get(queue) ?? [];

export const isBehind = ({ ready, oldestWaiting }) =>
  ready >= BEHIND.jobs || (ready > 0 && oldestWaiting >= BEHIND.millis);

/** The same for an executor. */
export const hasWaitingCalls = ({ queued, held, isQueueLasting }) =>
  queued >= BEHIND.jobs || held > 0 || isQueueLasting;

/** Whether a queue has jobs that no live worker would run. */
export const lacksWorker = ({ ready, delayed, workers, backlog }) =>
  backlog.noWorker > 0 || (workers === 0 && ready + delayed > 0);

/** Whether a backlog grows or drains, once it has been watched for some seconds. */
export function trendOf({ queue, ready }) {
  const values = backlogOf(queue).slice(-TREND_SECONDS);
  if (values.length < 6 || ready === 0) return undefined;
  const perMinute = (60 * (values.at(-1) - values[0])) / (values.length - 1);
  if (Math.abs(perMinute) < 10) return undefined;
  if (perMinute > 0) return `growing by ${count(perMinute)} a minute`;
  return `empty in about ${duration(Math.ceil(ready / -perMinute) * 60_000)}`;
}

/** Why the job store's figures are old, if they are. */
export function durableProblem() {
  const outage = status?.outages.find(({ store }) => store === 'job store');
  return status?.durable?.error ?? outage?.error.summary;
}
