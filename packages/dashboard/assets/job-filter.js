import { currentAddress, linkTo } from './address.js';
import { h } from './dom.js';
import { link } from './format.js';
import { FILTER_FIELDS } from './job-actions.js';
import { STATES } from './job-format.js';
import { knownQueues } from './status.js';

const PERIODS = {
  '15m': 'Last 15 minutes',
  '1h': 'Last hour',
  '24h': 'Last 24 hours',
  '7d': 'Last 7 days',
};

function filterOf(parameters) {
  const entries = Object.keys(FILTER_FIELDS).map((field) => [field, parameters[field]?.trim()]);
  const filter = Object.fromEntries(entries.filter(([, value]) => value));
  return filter.state ? { ...filter, state: filter.state.toLowerCase() } : filter;
}

/** The filter that the address holds. */
export const currentFilter = () => filterOf(currentAddress().parameters);

/** Puts what the fields hold, and `change`, in the address. @returns that filter */
export function applyFields(change) {
  const fields = Object.fromEntries(new FormData(document.querySelector('.filter')));
  const filter = filterOf({ ...currentFilter(), ...fields, ...change });
  location.hash = linkTo('jobs', filter);
  return filter;
}

function onsubmit(event) {
  event.preventDefault();
  applyFields();
}

/** Text is not applied when its field is left: the list would be redrawn under the click. */
function onchange({ target }) {
  if (target.matches('select')) applyFields();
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
    { key: 'filter', class: 'filter', role: 'search', onsubmit, onchange },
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

/** The filter in words. A field may be too narrow for its value, and some values have no field. */
export function filterText(filter) {
  const shown = Object.entries(filter).filter(([field]) => field !== 'state');
  const terms = shown.map(([field, value]) =>
    h(
      'span',
      { key: field },
      `${FILTER_FIELDS[field]}: `,
      field === 'parent' ? link(linkTo('job', { id: value }), value) : h('b', {}, value),
    ),
  );
  return terms.length > 0 && h('p', { key: 'terms', class: 'terms' }, terms);
}

/** For jobs that only come close to what was typed: links to the exact searches that find them. */
export function suggestionsView(filter, suggestions) {
  const blank = { tag: '', name: '', error: '' };
  const links = suggestions.map((spelling, index) => [
    index > 0 && ', ',
    link(linkTo('jobs', { ...filter, ...blank, ...spelling }), Object.values(spelling).join(' · ')),
  ]);
  const text = 'Nothing is spelled exactly so, but these jobs come close. For all, search for ';
  return h('p', { key: 'suggestions', class: 'suggestions' }, text, links, '.');
}

export function stateLinks(filter) {
  const stateLink = (state, text) => {
    const href = linkTo('jobs', { ...filter, state });
    function onclick(event) {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      applyFields({ state });
    }
    const isCurrent = filter.state === state;
    return h('a', { href, onclick, 'aria-current': isCurrent ? 'true' : undefined }, text);
  };
  return h(
    'nav',
    { class: 'states', 'aria-label': 'State' },
    stateLink(undefined, 'All'),
    Object.entries(STATES).map(([state, [text]]) => stateLink(state, text)),
  );
}
