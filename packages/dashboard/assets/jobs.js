import { linkTo } from './address.js';
import { h } from './dom.js';
import { code, errorText, link, note, titled } from './format.js';
import { actionsFor, bulkButton, jobButtons } from './job-actions.js';
import { currentFilter, fillFilterForm, filterForm, stateLinks } from './job-filter.js';
import { progressView, stateBadge, tagLinks, timeOf, waitOf } from './job-format.js';
import { addList } from './list.js';
import { CLUSTER } from './panel.js';
import { ask } from './server.js';

function jobCell(job) {
  const { id, name, tags, error, state } = job;
  return titled(
    [link(linkTo('job', { id }), name), note(`…${id.slice(-8)}`), tagLinks(tags)],
    code(job.arguments),
    errorText(error),
    state === 'running' && progressView(job.progress),
  );
}

function stateCell(job) {
  const wait = waitOf(job);
  return [stateBadge(job), note(wait && `for ${wait}`)];
}

const COLUMNS = [
  { label: 'Job', kind: 'main', cell: jobCell },
  { label: 'State', kind: 'plain-cell', cell: stateCell },
  { label: 'Queue', cell: ({ queue }) => queue },
  {
    label: 'When',
    kind: 'plain-cell wide',
    cell: (job, now) => [timeOf(job, now), note(job.attempt > 1 && `attempt ${job.attempt}`)],
  },
  { label: 'Actions', kind: 'actions wide', cell: jobButtons },
];

/** The job explorer. @returns the function to call when the filter in the address has changed */
export function addExplorer(context) {
  let filter = currentFilter();
  /** A count can be slow, so the rows do not wait for it. */
  let counted = {};

  const isFiltered = () => Object.keys(filter).length > 0;

  function countJobs() {
    const target = counted;
    if (target.isAsking) return;
    target.isAsking = true;
    ask('GET', 'job-count', filter)
      .then(({ count }) => (target.total = count))
      .catch(() => (target.total = undefined))
      .finally(() => (target.isAsking = false));
  }

  async function read(after) {
    const page = await ask('GET', 'jobs', { ...filter, after });
    if (!after && !page.next) return { ...page, total: page.items.length };
    if (isFiltered()) countJobs();
    return { ...page, total: counted.total };
  }

  function toolbar(page) {
    const canActOnAll = !context.readOnly && isFiltered() && page?.items.length > 0 && !page.isById;
    return [
      filterForm(filter, page?.items ?? []),
      h(
        'div',
        { key: 'toolbar', class: 'toolbar' },
        stateLinks(filter),
        isFiltered() && h('a', { class: 'clear', href: linkTo('jobs') }, 'Clear the filter'),
        h(
          'div',
          { class: 'actions' },
          canActOnAll && actionsFor(filter.state).map((action) => bulkButton(action, filter)),
        ),
      ),
    ];
  }

  const explorer = { view: 'jobs', title: 'Jobs', scope: CLUSTER, every: 2000, columns: COLUMNS };
  const list = addList({ ...explorer, empty: 'No job matches.', read, toolbar }, context);
  fillFilterForm();

  return () => {
    filter = currentFilter();
    counted = {};
    list.restart();
    fillFilterForm();
  };
}
