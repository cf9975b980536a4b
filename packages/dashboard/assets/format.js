import { h } from './dom.js';

const numbers = new Intl.NumberFormat('en');
const instants = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'long' });

export const count = (value) => numbers.format(Math.round(value));

export const sum = (values) => values.reduce((total, value) => total + value, 0);

export function duration(millis) {
  const seconds = Math.floor(millis / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (seconds < 1) return `${Math.max(Math.floor(millis), 0)} ms`;
  if (minutes < 1) return `${seconds} s`;
  if (hours < 1) return `${minutes} min ${seconds % 60} s`;
  if (hours < 24) return `${hours} h ${minutes % 60} min`;
  return `${Math.floor(hours / 24)} d ${hours % 24} h`;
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

export function errorText(summary, stack) {
  if (!stack) return summary ? h('div', { class: 'error' }, summary) : null;
  return h('details', {}, h('summary', { class: 'error' }, summary), h('pre', {}, stack));
}
