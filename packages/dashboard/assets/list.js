import { recall, remember } from './address.js';
import { byId, h, isInUse, keyOf } from './dom.js';
import { count, duration, plural } from './format.js';
import { addPanel, problemText, table } from './panel.js';
import { pointedControl } from './pointer.js';
import { ask, poll } from './server.js';

/** The server repeats an answer that is costly to get. */
const OLD_MILLIS = 5000;

function pager(title, { next, total, members, cursors, now, readAt }, turnTo) {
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
  const facts = [
    now - readAt > OLD_MILLIS && `as of ${duration(now - readAt)} ago`,
    total > 0 && `${count(members ?? total)} in all`,
    members > total && plural(total, 'kind'),
    isPaged && `page ${cursors.length + 1}`,
  ];
  return h(
    'div',
    { class: 'pager' },
    h('span', { class: 'muted' }, facts.filter(Boolean).join(' · ')),
    isPaged && button('Previous', '‹', cursors.slice(0, -1), cursors.length > 0),
    isPaged && button('Next', '›', [...cursors, next], next !== undefined),
  );
}

/** The ids of the rows that are being read, and in a routine update those about to be used. */
function rowsInUse(section, isRoutine) {
  const inUse = [...section.querySelectorAll('details[open]')];
  if (isRoutine) inUse.push(pointedControl(section), section.querySelector(':focus-visible'));
  return inUse.flatMap((element) => element?.closest('tbody tr') ?? []).map(keyOf);
}

/**
 * The rows of these ids keep their positions while the others move. One that the new page lacks
 * stays as it was last seen, and is marked.
 */
function withRowsKept(ids, shownItems, items) {
  const merged = items.filter(({ id }) => !ids.includes(id));
  shownItems.forEach((shown, index) => {
    if (!ids.includes(shown.id)) return;
    merged.splice(index, 0, items.find(({ id }) => id === shown.id) ?? { ...shown, hasLeft: true });
  });
  return merged;
}

/**
 * A paged table that keeps itself up to date. `list.read(after)` replaces the request to its view,
 * and `list.toolbar(page)` is drawn above the rows. `list.empty` is a text, or a function that gives one.
 *
 * @returns functions that read it again: where it is, and for another address
 */
export function addList(list, { readOnly, signal }) {
  const { view, title, every, read = (after) => ask('GET', view, { after }) } = list;
  const columns = list.columns.filter(({ kind }) => !(readOnly && kind?.startsWith('actions')));
  const drawPanel = addPanel(list);
  /** One for each page that was turned. */
  const rememberedCursors = () => [...(recall(view) ?? [])];
  let cursors = rememberedCursors();
  let shown;

  function turnTo(target) {
    cursors = target;
    remember(view, cursors);
    refresh();
  }

  function draw(problem) {
    const empty = typeof list.empty === 'function' ? list.empty() : list.empty;
    const emptyText = shown ? empty : !problem && 'Loading…';
    drawPanel({
      aside: shown && pager(title, shown, turnTo),
      body: [
        list.toolbar?.(shown),
        problemText(problem),
        shown?.items.length > 0
          ? table(columns, shown.items, shown.now)
          : emptyText && h('p', { class: 'empty' }, emptyText),
        shown?.items.length > 0 &&
          list.footnote &&
          h('p', { class: 'note footnote' }, list.footnote),
      ],
    });
  }

  function onData(page, isRoutine) {
    const section = byId(view);
    if (isRoutine && isInUse(section)) return;
    const kept = rowsInUse(section, isRoutine);
    const isSamePage = shown?.cursors === cursors;
    const items = isSamePage ? withRowsKept(kept, shown.items, page.items) : page.items;
    if (items.length === 0 && cursors.length > 0) return turnTo(cursors.slice(0, -1));
    shown = { ...page, items, cursors };
    draw();
  }

  const onError = (error) => draw(error.message);
  const refresh = poll({ read: () => read(cursors.at(-1) ?? ''), every, signal, onData, onError });
  draw();
  return {
    refresh,
    restart() {
      shown = undefined;
      turnTo(rememberedCursors());
      draw();
    },
  };
}
