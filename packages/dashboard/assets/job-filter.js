import { currentAddress, linkTo } from './address.js';
import { h } from './dom.js';
import { FILTER_FIELDS } from './job-actions.js';
import { STATES } from './job-format.js';
import { knownQueues } from './status.js';

const PERIODS = {
  '15m': 'Last 15 minutes',
  '1h': 'Last hour',
  '24h': 'Last 24 hours',
  '7d': 'Last 7 days',
};

/** The filter that the address holds. */
export function currentFilter() {
  const { parameters } = currentAddress();
  const entries = FILTER_FIELDS.map((field) => [field, parameters[field]?.trim()]);
  const filter = Object.fromEntries(entries.filter(([, value]) => value));
  return filter.state ? { ...filter, state: filter.state.toLowerCase() } : filter;
}

function apply(event) {
  event.preventDefault();
  const fields = Object.fromEntries(new FormData(event.currentTarget));
  location.hash = linkTo('jobs', { ...currentFilter(), ...fields });
}

/** After the address has changed. Until then the fields hold what the operator is typing. */
export function fillFilterForm() {
  const filter = currentFilter();
  for (const field of document.querySelectorAll('.filter [name]')) {
    field.value = filter[field.name] ?? '';
  }
}

const labelled = (label, ...control) => h('label', {}, h('span', {}, label), control);

function textField(label, name, placeholder, suggestions = []) {
  const list = `${name}-suggestions`;
  const typing = { autocomplete: 'off', autocapitalize: 'none', spellcheck: 'false' };
  const options = [...new Set(suggestions)]
    .sort()
    .map((value) => h('option', { key: value, value }));
  return labelled(
    label,
    h('input', { name, type: 'search', placeholder, list, ...typing }),
    h('datalist', { id: list }, options),
  );
}

/** A value from the address is offered even if it is none of the usual ones. */
function choice(label, name, anyText, options, chosen) {
  const all = new Map([['', anyText], ...options]);
  if (chosen && !all.has(chosen)) all.set(chosen, chosen);
  const option = ([value, text]) => h('option', { key: value, value }, text);
  return labelled(label, h('select', { name }, [...all].map(option)));
}

/** @param jobs those in sight, whose methods and errors are suggested */
export function filterForm(filter, jobs) {
  const queues = knownQueues().map(({ queue }) => [queue, queue]);
  return h(
    'form',
    { key: 'filter', class: 'filter', role: 'search', onsubmit: apply, onchange: apply },
    textField('Id or tag', 'tag', 'order:1234'),
    choice('Queue', 'queue', 'All', queues, filter.queue),
    textField(
      'Method',
      'name',
      'Class.method',
      jobs.map((job) => job.name),
    ),
    textField(
      'Error',
      'error',
      'Its class',
      jobs.flatMap((job) => job.errorClass ?? []),
    ),
    choice('Created', 'since', 'At any time', Object.entries(PERIODS), filter.since),
    h('button', { type: 'submit' }, 'Search'),
  );
}

export function stateLinks(filter) {
  const stateLink = (state, text) => {
    const href = linkTo('jobs', { ...filter, state });
    return h('a', { href, 'aria-current': filter.state === state ? 'true' : undefined }, text);
  };
  return h(
    'nav',
    { class: 'states', 'aria-label': 'State' },
    stateLink(undefined, 'All'),
    Object.entries(STATES).map(([state, [text]]) => stateLink(state, text)),
  );
}
