import { h } from './dom.js';

const numbers = new Intl.NumberFormat('en');
const instants = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'long' });

export const count = (value) => numbers.format(Math.round(value));

export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

export const sum = (values) => values.reduce((total, value) => total + value, 0);

export function duration(millis) {
  const seconds = Math.floor(millis / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (seconds < 1) return `${Math.max(Math.floor(millis), 0)} ms`;
  if (minutes < 1) return `${seconds} s`;
  const andThen = (rest, unit) => (rest > 0 ? ` ${rest} ${unit}` : '');
  if (hours < 1) return `${minutes} min${andThen(seconds % 60, 's')}`;
  if (hours < 24) return `${hours} h${andThen(minutes % 60, 'min')}`;
  return `${Math.floor(hours / 24)} d${andThen(hours % 24, 'h')}`;
}

/** An instant as its distance from the server's `now`, with the date and time as its tooltip. */
export function moment(instant, now) {
  if (instant === undefined || instant === null) return h('span', { class: 'muted' }, '–');
  const date = new Date(instant);
  const distance = Math.abs(date - now);
  const text = date > now ? `in ${duration(distance)}` : `${duration(distance)} ago`;
  const attributes = { datetime: date.toISOString(), title: instants.format(date) };
  return h('time', attributes, distance < 1000 ? 'now' : text);
}

export const badge = (text, tone = 'plain') => h('span', { class: `badge ${tone}` }, text);

export const note = (text, tone = '') => (text ? h('div', { class: `note ${tone}` }, text) : null);

/** A row's name, over whatever says more about it. */
export const titled = (name, ...more) => [h('div', { class: 'name' }, name), more];

export const code = (text) => (text ? h('code', { class: 'note' }, text) : null);

export const link = (href, ...children) => h('a', { href }, children);

/** One line that opens to the whole message, the stack and the causes. */
export function errorText(error, { tone = 'error', heading } = {}) {
  if (!error?.trace) return error ? h('div', { class: tone }, error.summary) : null;
  return h(
    'details',
    { key: 'error' },
    h('summary', { class: tone }, error.summary),
    note(heading),
    h('pre', {}, error.trace),
  );
}

/** @param share from 0 to 1, or `undefined` for a bar with no length */
export const progressBar = (share, label, tone = 'busy') =>
  h('progress', { class: tone, value: share, 'aria-label': label });

/** Each outcome that has occurred, counted apart. */
export function outcomes(counts, always = []) {
  const tones = { retried: 'warn', recovered: 'warn', failed: 'bad', rejected: 'bad' };
  return ['completed', 'retried', 'recovered', 'failed', 'rejected']
    .filter((outcome) => counts[outcome] > 0 || always.includes(outcome))
    .map((outcome, index) => {
      const tone = counts[outcome] > 0 ? tones[outcome] : undefined;
      const text = `${count(counts[outcome])} ${outcome}`;
      return [index > 0 && ' · ', h('span', { class: `whole ${tone ?? ''}` }, text)];
    });
}
