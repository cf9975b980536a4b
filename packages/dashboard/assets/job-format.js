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
  resume: 'its queue to be resumed',
  order: 'an earlier job with the same key',
  concurrency: 'a place under its concurrency limit',
  rate: 'its rate limit',
};

export const stateBadge = ({ state, recovered }) =>
  state === 'completed' && recovered ? badge('Recovered', 'warn') : badge(...STATES[state]);

export function waitOf({ state, waitingFor, error }) {
  if (state === 'delayed') return error ? 'its next attempt' : 'its delay to end';
  return state === 'waiting' ? WAITS[waitingFor] : undefined;
}

/** The instant that matters most in the job's state. */
export function timeOf({ state, runAt, startedAt, finishedAt }, now) {
  if (finishedAt) return ['ended ', moment(finishedAt, now)];
  return state === 'running' ? ['started ', moment(startedAt, now)] : ['due ', moment(runAt, now)];
}

export const tagLinks = (tags) =>
  tags.map((tag) => h('a', { class: 'tag', href: linkTo('jobs', { tag }) }, tag));

export function progressView(progress) {
  if (!progress) return null;
  const { text, share } = progress;
  return [note(text), share !== undefined && progressBar(share, 'Progress')];
}
