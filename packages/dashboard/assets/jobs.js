import { linkTo } from './address.js';
import { h } from './dom.js';
import { badge, code, errorText, link, note, titled } from './format.js';
import { actionsFor, bulkButton, jobButtons } from './job-actions.js';
import { applyFields, currentFilter, fillFilterForm, filterForm } from './job-filter.js';
import { filterText, stateLinks, suggestionsView } from './job-filter.js';
import { progressView, shortId, stateBadge, tagLinks, timeOf, waitOf } from './job-format.js';
import { addList } from './list.js';
import { CLUSTER } from './panel.js';
import { ask } from './server.js';

const HOW_TO_SEARCH =
  'A part, such as a short id, is looked for only in the latest 1,000 jobs. For an older one, type its ' +
  'whole id, tag, method (Class.method) or error class, or choose its queue and state.';

function jobCell(job) {
  const { id, name, tags, error, state, isWorkflow } = job;
  return titled(
    [
      link(linkTo('job', { id }), name),
      isWorkflow && badge('Workflow'),
      note(shortId(id)),
      tagLinks(tags),
    ],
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
    if (page.foundBy === 'likeness') return page;
    if (!after && !page.next) return { ...page, total: page.items.length };
    if (isFiltered()) countJobs();
    return { ...page, total: counted.total };
  }

  function toolbar(page) {
    const canActOnAll =
      !context.readOnly && isFiltered() && page?.items.length > 0 && !page.foundBy;
    return [
      filterForm(filter, page?.items ?? []),
      filterText(filter),
      h(
        'div',
        { key: 'toolbar', class: 'toolbar' },
        stateLinks(filter),
        isFiltered() && h('a', { class: 'clear', href: linkTo('jobs') }, 'Clear the filter'),
        h(
          'div',
          { class: 'actions' },
          canActOnAll &&
            actionsFor(filter.state).map((action) => bulkButton(action, filter, applyFields)),
        ),
      ),
      page?.suggestions?.length > 0 && suggestionsView(filter, page.suggestions),
    ];
  }

  function empty() {
    const isTyped = filter.tag ?? filter.name ?? filter.error;
    return ['No job matches.', note(isTyped && HOW_TO_SEARCH)];
  }

  const explorer = { view: 'jobs', title: 'Jobs', scope: CLUSTER, every: 2000, columns: COLUMNS };
  const list = addList({ ...explorer, empty, read, toolbar }, context);
  fillFilterForm();

  return () => {
    filter = currentFilter();
    counted = {};
    list.restart();
    fillFilterForm();
  };
}
