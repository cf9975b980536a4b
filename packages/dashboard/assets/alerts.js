// The warnings at the top of every page.

import { byId, h, isInUse, keyOf, render } from './dom.js';
import { count, errorText } from './format.js';
import { isAimingAt, pointedControl } from './pointer.js';
import { problemsOf } from './problems.js';
import { latestStatus } from './status.js';

/** Until the operator asks for all. */
const SHOWN = 5;

const [box, list, toggle] = ['problems', 'alerts', 'more-alerts'].map(byId);
let showsAll = false;

toggle.onclick = () => {
  showsAll = toggle.ariaExpanded === 'false';
  drawAlerts({ mayResize: true });
};

function row({ key, tone, title, text, error }, index) {
  const hidden = index >= SHOWN && !showsAll ? '' : undefined;
  return h(
    'li',
    { key, class: tone, hidden },
    h('b', {}, title),
    h('div', {}, text, errorText(error)),
  );
}

/** The problems that are on the page in their present order, and then the new ones. */
function inShownOrder(problems) {
  const keys = [...Array.from(list.children, keyOf), ...problems.map(({ key }) => key)];
  return problems.toSorted((one, other) => keys.indexOf(one.key) - keys.indexOf(other.key));
}

/**
 * While the operator aims at something below, the box keeps its height, and what does not fit is
 * behind its button. It always has room for the worst problem.
 */
export function drawAlerts({ mayResize = !isAimingAt(byId('panels')) } = {}) {
  if (isInUse(list)) return;
  box.style.height = mayResize ? '' : `${box.getBoundingClientRect().height}px`;
  const problems = problemsOf(latestStatus());
  render(list, (pointedControl(list) ? inShownOrder(problems) : problems).map(row));
  byId('no-alerts').hidden = problems.length > 0;

  const { bottom } = box.getBoundingClientRect();
  const isCut = (item) => item.hidden || item.getBoundingClientRect().bottom > bottom + 1;
  const more = [...list.children].slice(1).filter(isCut).length;
  toggle.hidden = more === 0 && problems.length <= SHOWN;
  toggle.ariaExpanded = String(more === 0);
  render(toggle, more > 0 ? `${count(more)} more` : 'Fewer');
}
