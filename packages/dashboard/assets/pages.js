import { currentAddress, linkTo, recall, remember } from './address.js';
import { batches } from './batches.js';
import { byId, h, render } from './dom.js';
import { addJob } from './job.js';
import { addExplorer } from './jobs.js';
import { addList } from './list.js';
import { addOverview } from './overview.js';
import { schedules, storedSchedules } from './schedules.js';
import { releasePlace } from './scroll.js';
import { refreshAll } from './server.js';
import { addWorkers } from './workers.js';

function pageOfLists(path, label, lists) {
  function add(context) {
    for (const list of lists) if (context.views.includes(list.view)) addList(list, context);
  }
  return { path, label, views: lists.map(({ view }) => view), add };
}

/** A page exists if the server has one of its views. `add` may return a handler of new parameters. */
const PAGES = [
  { path: '', label: 'Overview', views: ['executors'], add: addOverview },
  { path: 'jobs', label: 'Jobs', views: ['jobs'], add: addExplorer },
  { path: 'job', tab: 'jobs', views: ['job'], add: addJob },
  { path: 'workers', label: 'Workers', views: ['workers'], add: addWorkers },
  pageOfLists('schedules', 'Schedules', [schedules, storedSchedules]),
  pageOfLists('batch', 'Batch', [batches]),
];

function drawTabs(pages, current) {
  const tab = ({ path, label }) => {
    const isCurrent = path === (current.tab ?? current.path);
    return h('a', { href: linkTo(path), 'aria-current': isCurrent ? 'page' : undefined }, label);
  };
  const tabs = pages.filter(({ label }) => label);
  render(byId('tabs'), tabs.length > 1 && tabs.map(tab));
}

/** After Back, goes to where the operator was when they followed a link. */
async function restoreScroll(leaving) {
  const position = recall('scroll');
  if (!position) return;
  await refreshAll();
  if (!leaving.aborted) scrollTo(0, position);
}

/** Shows the page that the address names, now and whenever it changes. Only that page polls. */
export function followAddress(setup) {
  const pages = PAGES.filter(({ views }) => views.some((view) => setup.views.includes(view)));
  let shown;

  function show() {
    const page = pages.find(({ path }) => path === currentAddress().page) ?? pages[0];
    if (page === shown?.page && shown.onParameters) return shown.onParameters();
    if (!recall('from')) remember('from', shown?.page.path);
    const hadFocus = byId('panels').contains(document.activeElement);
    shown?.leaving.abort();
    byId('panels').replaceChildren();
    releasePlace();
    scrollTo(0, 0);
    drawTabs(pages, page);
    const leaving = new AbortController();
    shown = { page, leaving, onParameters: page.add({ ...setup, signal: leaving.signal }) };
    if (hadFocus) byId('panels').querySelector('h2')?.focus({ preventScroll: true });
    restoreScroll(leaving.signal);
  }

  // The browser would scroll before the page has its rows.
  history.scrollRestoration = 'manual';
  addEventListener('click', ({ target }) => target.closest('a') && remember('scroll', scrollY));
  addEventListener('hashchange', show);
  show();
}
