// Lists above the reader grow and shrink by the second. The browser's own scroll anchoring does not
// know which row is being read, and Safari has none.

import { byId } from './dom.js';
import { pointedControl } from './pointer.js';

function isInSight(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

/** What is in use: the control under the pointer, an open row, the focus, or the middle panel. */
function findAnchor() {
  const pointed = pointedControl(byId('panels'));
  if (pointed) return pointed;
  const focused = [...document.querySelectorAll('main details[open]:focus-within')];
  const open = [...focused, ...document.querySelectorAll('main details[open]')].find(isInSight);
  if (open || scrollY === 0) return open;
  const candidates = [...document.querySelectorAll('main :is(a, button, input, select):focus')];
  return (
    candidates.find(isInSight) ??
    [...document.querySelectorAll('#panels > *')].find(
      (panel) => panel.getBoundingClientRect().bottom > innerHeight / 2,
    )
  );
}

/** Changes the page, and scrolls so that what is being read stays where it is on the screen. */
export function keepingPlace(change) {
  const anchor = findAnchor();
  if (!anchor) {
    releasePlace();
    return change();
  }
  const before = anchor.getBoundingClientRect().top;
  reserveRoomFor(scrollY);
  change();
  const shift = anchor.isConnected ? Math.round(anchor.getBoundingClientRect().top - before) : 0;
  if (shift === 0) return;
  // The page cannot scroll above its top, so there a margin makes up for what has gone.
  const { style } = byId('panels');
  const target = scrollY + shift - (parseFloat(style.marginTop) || 0);
  style.marginTop = `${Math.max(-target, 0)}px`;
  reserveRoomFor(target);
  scrollTo(scrollX, target);
}

/** A page that shrinks at its end would otherwise pull the screen up with it. */
function reserveRoomFor(position) {
  document.body.style.minHeight = `${Math.floor(position + document.documentElement.clientHeight)}px`;
}

export function releasePlace() {
  document.body.style.minHeight = '';
  byId('panels').style.marginTop = '';
}
