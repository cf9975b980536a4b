import { linkTo } from './address.js';
import { h } from './dom.js';
import { badge, moment, note, progressBar } from './format.js';

export const STATES = {
  waiting: ['Waiting', 'warn'],
  delayed: ['Delayed', 'plain'],
  running: ['Running', 'busy'],
  completed: ['Completed', 'good'],
  dead: ['Dead', 'bad'],
  cancelled: ['Cancelled', 'plain'],
};

const WAITS = {
  worker: 'a free worker',
  'no-worker': 'a worker that has its method and serves its queue',
  resume: 'its queue to be resumed',
  order: 'an earlier job with the same key',
  concurrency: 'a place under its concurrency limit',
  rate: 'its rate limit',
  sleep: 'its sleep to end',
  signal: 'a signal',
  children: 'its children',
  retry: 'the next attempt of a step',
};

export const stateBadge = ({ state, recovered }) =>
  state === 'completed' && recovered ? badge('Recovered', 'warn') : badge(...STATES[state]);

export function waitOf({ state, waitingFor, error }) {
  if (state === 'delayed' && !waitingFor) return error ? 'its next attempt' : 'its delay to end';
  return WAITS[waitingFor];
}

/** The instant that matters most in the job's state. */
export function timeOf({ state, runAt, startedAt, finishedAt }, now) {
  if (finishedAt) return ['ended ', moment(finishedAt, now)];
  if (state === 'running') return ['started ', moment(startedAt, now)];
  return runAt ? ['due ', moment(runAt, now)] : 'no deadline';
}

export const fullTime = (instant, now) =>
  instant && [
    moment(instant, now),
    ' ',
    h('span', { class: 'muted whole' }, `(${new Date(instant).toLocaleString()})`),
  ];

export const shortId = (id) => (id.length > 12 ? `…${id.slice(-8)}` : id);

/** Why there is another run, by the outcome of the one before it. */
const SEQUELS = {
  crashed: 'after a crash',
  interrupted: 'after an interruption',
  postponed: 'after a postponement',
};

/**
 * A retried dead letter counts its attempts from 1 again. That shows as a number that falls, or
 * that stays after a failure: only a run that was cut short shares its number with the next.
 */
export function attemptTitles(attempts) {
  let retries = 0;
  let run = 1;
  return attempts.map(({ attempt }, index) => {
    const { attempt: before, outcome = 'failed' } = attempts[index - 1] ?? {};
    if (attempt < before || (attempt === before && outcome === 'failed')) retries++;
    const sequel = attempt === before && SEQUELS[outcome];
    run = sequel ? run + 1 : 1;
    const title = retries > 0 ? `Attempt ${attempt} after retry ${retries}` : `Attempt ${attempt}`;
    return sequel ? `${title}, run ${run}, ${sequel}` : title;
  });
}

/** It is a workflow's steps that make attempts. The workflow itself only runs again. */
export function runTitles(runs) {
  return runs.map((_, index) => {
    const title = `Run ${index + 1} of the workflow`;
    return index > 0 ? `${title}, ${SEQUELS[runs[index - 1].outcome] ?? 'after a retry'}` : title;
  });
}

export const tagLinks = (tags) =>
  tags.map((tag) => h('a', { class: 'tag', href: linkTo('jobs', { tag }) }, tag));

export function progressView(progress) {
  if (!progress) return null;
  const { text, share } = progress;
  return [note(text), share !== undefined && progressBar(share, 'Progress')];
}
