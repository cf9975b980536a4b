import { currentAddress, linkTo, recall } from './address.js';
import { byId, h, isInUse } from './dom.js';
import { badge, duration, errorText, link, moment, note, titled } from './format.js';
import { jobButtons } from './job-actions.js';
import { attemptTitles, fullTime, progressView, runTitles } from './job-format.js';
import { shortId, stateBadge, tagLinks, waitOf } from './job-format.js';
import { addPanel, CLUSTER, problemText, table } from './panel.js';
import { ask, poll } from './server.js';
import { workerLink } from './workers.js';
import { childrenView, openSteps, timelineView } from './workflow.js';

const STEPS_AT_FIRST = 50;

const OUTCOMES = {
  running: ['Running', 'busy'],
  completed: ['Completed', 'good'],
  failed: ['Failed', 'bad'],
  crashed: ['Its worker died', 'bad'],
  postponed: ['Postponed', 'plain'],
  interrupted: ['Interrupted', 'warn'],
  cancelled: ['Cancelled', 'plain'],
};

const attemptColumns = (isWorkflow) => [
  {
    label: isWorkflow ? 'Runs, the latest first' : 'Attempts, the latest first',
    kind: 'main',
    cell: ({ title, outcome, error }) =>
      titled([title, badge(...OUTCOMES[outcome])], errorText(error)),
  },
  { label: 'Worker', kind: 'wide', cell: ({ worker }) => worker && workerLink(worker) },
  { label: 'Started', cell: ({ startedAt }, now) => moment(startedAt, now) },
  {
    label: 'Took',
    kind: 'number time',
    cell: ({ startedAt, finishedAt }, now) =>
      duration(new Date(finishedAt ?? now) - new Date(startedAt)),
  },
];

function factsOf(job, steps, now) {
  const { id, queue, name, tags, priority, hasResult, result, finishedAt, parent, children } = job;
  const isAtStep = steps?.open.length > 0;
  const hasJoinInSight = steps?.items.some((step) => step.children);
  // What a suspended workflow waits for is said by its steps.
  const wait = !(isAtStep && job.state === 'delayed') && waitOf(job);
  return [
    ['Now', isAtStep && openSteps(steps, now)],
    ['Id', h('code', {}, id)],
    ['Queue', link(linkTo('jobs', { queue }), queue)],
    ['Method', link(linkTo('jobs', { name }), name)],
    ['Arguments', job.arguments && h('code', {}, job.arguments)],
    ['Tags', tags.length > 0 && h('div', { class: 'name' }, tagLinks(tags))],
    ['Waits for', wait],
    ['Child of', parent && link(linkTo('job', { id: parent }), `workflow ${shortId(parent)}`)],
    ['Children', children && !hasJoinInSight && childrenView({ parent: id }, children)],
    ['Priority', priority !== 0 && String(priority)],
    ['Created', fullTime(job.createdAt, now)],
    ['Due', !finishedAt && wait !== false && fullTime(job.runAt, now)],
    ['Ended', fullTime(finishedAt, now)],
    ['Progress', progressView(job.progress)],
    ['Result', hasResult && (result ? h('code', {}, result) : note('Stored, but not shown'))],
  ];
}

function jobView({ job, steps, now }, controls) {
  const { name, error, attempts, isWorkflow } = job;
  const facts = factsOf(job, steps, now)
    .filter(([, value]) => value)
    .map(([term, value]) => h('div', { key: term }, h('dt', {}, term), h('dd', {}, value)));
  const titles = isWorkflow ? runTitles(attempts) : attemptTitles(attempts);
  const rows = attempts.map((each, index) => {
    return { id: `${each.attempt} ${each.startedAt}`, title: titles[index], ...each };
  });
  return [
    h(
      'div',
      { key: 'job', class: 'job' },
      h(
        'div',
        { class: 'toolbar' },
        h('div', { class: 'name' }, h('h3', {}, name), stateBadge(job)),
        h('div', { class: 'actions' }, !controls.readOnly && jobButtons(job)),
      ),
      h('dl', { class: 'facts' }, facts),
      // A long trace would push a workflow's steps out of sight.
      steps && errorText(error),
      !steps && error && h('pre', { class: 'trace', 'aria-label': 'Latest error' }, error.trace),
    ),
    steps && timelineView(job, steps, now, controls),
    rows.length > 0
      ? table(attemptColumns(isWorkflow), rows.reverse(), now)
      : !steps && h('p', { class: 'empty' }, 'No attempt was made.'),
  ];
}

function backLink() {
  const attributes = { class: 'aside', href: linkTo('jobs') };
  if (recall('from') !== 'jobs') return h('a', attributes, 'All jobs');
  function onclick(event) {
    event.preventDefault();
    history.back();
  }
  return h('a', { ...attributes, onclick }, 'Back to the list');
}

/** One job's view. */
export function addJob({ readOnly, signal }) {
  const { id = '' } = currentAddress().parameters;
  const drawPanel = addPanel({ view: 'job', title: 'Job', scope: CLUSTER });
  const aside = backLink();
  const message = (text) => h('p', { class: 'empty' }, text);
  let body = message('Loading…');
  let last = STEPS_AT_FIRST;

  async function read() {
    const data = await ask('GET', 'job', { id });
    return data.job.isWorkflow ? { ...data, steps: await ask('GET', 'steps', { id, last }) } : data;
  }

  function showMore() {
    last *= 2;
    refresh();
  }

  const draw = (problem) => drawPanel({ aside, body: [problemText(problem), body] });
  const refresh = poll({
    read,
    every: 2000,
    signal,
    onData(data, isRoutine) {
      if (isRoutine && isInUse(byId('job'))) return;
      body = jobView(data, { readOnly, showMore });
      draw();
    },
    onError(error) {
      if (error.status !== 404) return draw(error.message);
      body = message(error.message);
      draw();
    },
  });
  draw();
}
