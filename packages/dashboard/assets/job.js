import { currentAddress, linkTo } from './address.js';
import { byId, h, isInUse } from './dom.js';
import { badge, duration, errorText, link, moment, note, titled } from './format.js';
import { jobButtons } from './job-actions.js';
import { progressView, stateBadge, tagLinks, waitOf } from './job-format.js';
import { addPanel, CLUSTER, problemText, table } from './panel.js';
import { ask, poll } from './server.js';

const OUTCOMES = {
  running: ['Running', 'busy'],
  completed: ['Completed', 'good'],
  failed: ['Failed', 'bad'],
  crashed: ['Its worker died', 'bad'],
  postponed: ['Postponed', 'plain'],
  interrupted: ['Interrupted', 'warn'],
  cancelled: ['Cancelled', 'plain'],
};

const ATTEMPT_COLUMNS = [
  {
    label: 'Attempts, the latest first',
    kind: 'main',
    cell: ({ attempt, outcome, error }) =>
      titled([`Attempt ${attempt}`, badge(...OUTCOMES[outcome])], errorText(error)),
  },
  { label: 'Started', cell: ({ startedAt }, now) => moment(startedAt, now) },
  {
    label: 'Took',
    kind: 'number time',
    cell: ({ startedAt, finishedAt }, now) =>
      duration(new Date(finishedAt ?? now) - new Date(startedAt)),
  },
];

const fullTime = (instant, now) =>
  instant && [moment(instant, now), note(new Date(instant).toLocaleString())];

function factsOf(job, now) {
  const { id, queue, name, tags, priority, hasResult, result, finishedAt } = job;
  const wait = waitOf(job);
  return [
    ['Id', h('code', {}, id)],
    ['Queue', link(linkTo('jobs', { queue }), queue)],
    ['Method', link(linkTo('jobs', { name }), name)],
    ['Arguments', job.arguments && h('code', {}, job.arguments)],
    ['Tags', tags.length > 0 && h('div', { class: 'name' }, tagLinks(tags))],
    ['Waits for', wait],
    ['Priority', priority !== 0 && String(priority)],
    ['Created', fullTime(job.createdAt, now)],
    ['Due', !finishedAt && fullTime(job.runAt, now)],
    ['Ended', fullTime(finishedAt, now)],
    ['Progress', progressView(job.progress)],
    ['Result', hasResult && (result ? h('code', {}, result) : note('Stored, but not shown'))],
  ];
}

function jobView({ job, now }, readOnly) {
  const { name, error, attempts } = job;
  const facts = factsOf(job, now)
    .filter(([, value]) => value)
    .map(([term, value]) => h('div', { key: term }, h('dt', {}, term), h('dd', {}, value)));
  const rows = attempts.map((each) => ({ id: `${each.attempt} ${each.startedAt}`, ...each }));
  return [
    h(
      'div',
      { key: 'job', class: 'job' },
      h(
        'div',
        { class: 'toolbar' },
        h('div', { class: 'name' }, h('h3', {}, name), stateBadge(job)),
        h('div', { class: 'actions' }, !readOnly && jobButtons(job)),
      ),
      h('dl', { class: 'facts' }, facts),
      error && h('pre', { class: 'trace', 'aria-label': 'Latest error' }, error.trace),
    ),
    rows.length > 0
      ? table(ATTEMPT_COLUMNS, rows.reverse(), now)
      : h('p', { class: 'empty' }, 'No attempt was made.'),
  ];
}

/** One job's view. */
export function addJob({ readOnly, signal }) {
  const { id = '' } = currentAddress().parameters;
  const drawPanel = addPanel({ view: 'job', title: 'Job', scope: CLUSTER });
  const aside = h('a', { class: 'aside', href: linkTo('jobs') }, 'All jobs');
  const message = (text) => h('p', { class: 'empty' }, text);
  let body = message('Loading…');

  const draw = (problem) => drawPanel({ aside, body: [problemText(problem), body] });
  poll({
    read: () => ask('GET', 'job', { id }),
    every: 2000,
    signal,
    onData(data, isRoutine) {
      if (isRoutine && isInUse(byId('job'))) return;
      body = jobView(data, readOnly);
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
