import { byId, h, render } from './dom.js';
import { keepingPlace } from './scroll.js';

export const THIS_PROCESS = 'This process';
export const CLUSTER = 'Whole cluster';

/** Adds a section to the page, and returns the function that draws it. */
export function addPanel({ view, title, scope, isHalf }) {
  const section = document.createElement('section');
  section.id = view;
  section.className = isHalf ? 'panel half' : 'panel';
  section.setAttribute('aria-labelledby', `${view}-title`);
  byId('panels').append(section);

  return ({ aside, body }) => {
    const hadFocus = section.contains(document.activeElement);
    const heading = h('h2', { id: `${view}-title`, tabindex: -1 }, title);
    const header = h('header', {}, heading, h('span', { class: 'scope' }, scope), aside);
    keepingPlace(() => render(section, header, body));
    // The row that had the focus is gone. The keyboard goes on from here, not from the top.
    if (hadFocus && !section.contains(document.activeElement)) {
      byId(`${view}-title`).focus({ preventScroll: true });
    }
  };
}

export const problemText = (problem) =>
  problem ? h('p', { class: 'problem', role: 'status' }, `Not up to date. ${problem}`) : null;

export function table(columns, items, now) {
  const heading = ({ label, kind }) => h('th', { scope: 'col', class: kind }, label);
  const cell = (item, { label, kind, cell }) =>
    h('td', { class: kind, 'data-label': label }, cell(item, now));
  const row = (item) =>
    h(
      'tr',
      { key: item.id, class: item.hasLeft ? 'left' : undefined },
      columns.map((column) => cell(item, column)),
    );
  return h(
    'table',
    { key: 'table' },
    h('thead', {}, h('tr', {}, columns.map(heading))),
    h('tbody', {}, items.map(row)),
  );
}
