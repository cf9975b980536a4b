import { byId, h, isInUse, render } from './dom.js';
import { count } from './format.js';
import { poll } from './server.js';

export const THIS_PROCESS = 'This process';
export const CLUSTER = 'Whole cluster';

/** Adds a section to the page, and returns the function that draws it. */
export function addPanel({ view, title, isHalf }) {
  const section = document.createElement('section');
  section.id = view;
  section.className = isHalf ? 'panel half' : 'panel';
  section.setAttribute('aria-labelledby', `${view}-title`);
  byId('panels').append(section);

  return ({ scope, aside, body }) => {
    const hadFocus = section.contains(document.activeElement);
    const heading = h('h2', { id: `${view}-title`, tabindex: -1 }, title);
    render(section, h('header', {}, heading, h('span', { class: 'scope' }, scope), aside), body);
    // The row that had the focus is gone. The keyboard goes on from here, not from the top.
    if (hadFocus && !section.contains(document.activeElement)) {
      byId(`${view}-title`).focus({ preventScroll: true });
    }
  };
}

function table(columns, { items, now }) {
  const cell = (item, { label, kind, cell }) =>
    h('td', { class: kind, 'data-label': label }, cell(item, now));
  const heading = ({ label, kind }) => h('th', { scope: 'col', class: kind }, label);
  const row = (item) =>
    h(
      'tr',
      { key: item.id },
      columns.map((column) => cell(item, column)),
    );
  return h(
    'table',
    {},
    h('thead', {}, h('tr', {}, columns.map(heading))),
    h('tbody', {}, items.map(row)),
  );
}

function pager(title, { next, total }, cursors, turnTo) {
  const button = (label, sign, target, isPossible) => {
    const onclick = () => isPossible && turnTo(target);
    const name = `${label} page of ${title.toLowerCase()}`;
    return h(
      'button',
      { type: 'button', 'aria-label': name, 'aria-disabled': !isPossible, onclick },
      sign,
    );
  };
  const isPaged = cursors.length > 0 || next !== undefined;
  const facts = [total > 0 && `${count(total)} in all`, isPaged && `page ${cursors.length + 1}`];
  return h(
    'div',
    { class: 'pager' },
    h('span', { class: 'muted' }, facts.filter(Boolean).join(' · ')),
    isPaged && button('Previous', '‹', cursors.slice(0, -1), cursors.length > 0),
    isPaged && button('Next', '›', [...cursors, next], next !== undefined),
  );
}

/** A paged table that keeps itself up to date. */
export function addList(list, { readOnly }) {
  const { view, title, scope, every, empty } = list;
  const columns = list.columns.filter(({ kind }) => !(readOnly && kind === 'actions'));
  const drawPanel = addPanel(list);
  /** One for each page that was turned. */
  let cursors = [];
  let shown;

  function turnTo(target) {
    cursors = target;
    refresh();
  }

  function draw(problem) {
    drawPanel({
      scope,
      aside: shown && pager(title, shown, shown.cursors, turnTo),
      body: [
        problem && h('p', { class: 'problem', role: 'status' }, `Not up to date. ${problem}`),
        shown?.items.length > 0
          ? table(columns, shown)
          : h('p', { class: 'empty' }, shown ? empty : !problem && 'Loading…'),
      ],
    });
  }

  const refresh = poll({
    view,
    every,
    parameters: () => ({ after: cursors.at(-1) ?? '' }),
    onData(data, isRoutine) {
      if (isRoutine && isInUse(byId(view))) return;
      if (data.items.length === 0 && cursors.length > 0) return turnTo(cursors.slice(0, -1));
      shown = { ...data, cursors };
      draw();
      if (list.isHalf) holdHeight(byId(view));
    },
    onError: (error) => draw(error.message),
  });
  draw();
}

/** A list that changes by the second would otherwise shake the buttons below it. */
function holdHeight(section) {
  if (!section.querySelector('[open]')) section.style.minHeight = `${section.offsetHeight}px`;
}

addEventListener('resize', () => {
  for (const section of byId('panels').children) section.style.minHeight = '';
});
