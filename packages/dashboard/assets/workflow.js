// What a job's view adds for a workflow: what it waits for, its children and its steps.

import { actionButton } from './actions.js';
import { linkTo } from './address.js';
import { h } from './dom.js';
import { badge, code, count, duration, errorText, link, moment, note } from './format.js';
import { plural, titled } from './format.js';
import { factList, factsAbout } from './job-actions.js';
import { attemptTitles, fullTime } from './job-format.js';
import { table } from './panel.js';

const STEP_STATES = {
  running: ['Running', 'busy'],
  waiting: ['Waiting', 'warn'],
  completed: ['Completed', 'good'],
  refused: ['Refused', 'warn'],
  failed: ['Failed', 'bad'],
  abandoned: ['Abandoned', 'plain'],
  undone: ['Undone', 'plain'],
};

const stateOf = ({ state, isTimedOut }) =>
  isTimedOut ? ['Timed out', 'warn'] : STEP_STATES[state];

function waitOf({ waitingFor, kind, signals }) {
  if (waitingFor === 'signal') return `the signal ${signals.join(' or ')}`;
  if (waitingFor === 'children') return kind === 'join' ? 'its children' : 'its child';
  return waitingFor === 'sleep' ? 'its sleep to end' : 'its next attempt';
}

function deadlineOf({ waitingFor, until }, now) {
  if (!until) return waitingFor === 'signal' && ', with no timeout';
  const isTimeout = waitingFor === 'signal' || waitingFor === 'children';
  return [isTimeout ? ', timing out ' : ', ', fullTime(until, now)];
}

/** Where the workflow is: a line for each step that it cannot go on without. */
export function openSteps({ open }, now) {
  return open.map((step) => {
    const progress = step.undo ?? step;
    const text = progress.waitingFor
      ? [`waits for ${waitOf(progress)}`, deadlineOf(progress, now)]
      : { running: 'is running', failed: 'has failed' }[progress.state];
    const name = h('b', {}, step.undo ? `The undo of ${step.name}` : step.name);
    return h('div', { key: step.name }, name, ' ', text);
  });
}

/** A bar of how the children have ended, over links to them. `filter` finds those children. */
export function childrenView(filter, { total, completed, recovered, dead, cancelled }) {
  const done = completed + recovered;
  const parts = [
    { jobs: dead, text: 'dead', tone: 'bad', state: 'dead' },
    { jobs: cancelled, text: 'cancelled', tone: 'warn', state: 'cancelled' },
    { jobs: done, text: 'completed', tone: 'good', state: 'completed' },
    { jobs: total - done - dead - cancelled, text: 'unfinished', tone: 'plain' },
  ].filter(({ jobs }) => jobs > 0);
  const labelOf = ({ jobs, text }) => `${count(jobs)} ${text}`;
  const segment = ({ jobs, tone }) =>
    h('span', { key: tone, class: tone, mount: ({ style }) => (style.flexGrow = jobs) });
  const partLink = (part) => {
    const href = linkTo('jobs', { ...filter, state: part.state });
    return [' · ', h('a', { key: part.tone, href, class: `whole ${part.tone}` }, labelOf(part))];
  };
  const all = `${count(total)} ${total === 1 ? 'child' : 'children'}`;
  const label = parts.map(labelOf).join(', ') || all;
  return h(
    'div',
    { key: 'children', class: 'children' },
    h('div', { class: 'shares', role: 'img', 'aria-label': label }, parts.map(segment)),
    link(linkTo('jobs', filter), all),
    parts.map(partLink),
  );
}

/** The latest error of a step or of an undo, and the attempts that have failed. */
function troubleOf({ error, failures }, now) {
  const isOnlyTheError = error && failures.length <= 1;
  const titles = attemptTitles(failures);
  const failure = ({ error, finishedAt }, index) =>
    h('li', {}, note([titles[index], ' · ', moment(finishedAt, now)]), errorText(error));
  return [
    errorText(error),
    failures.length > 0 &&
      !isOnlyTheError &&
      h(
        'details',
        { key: 'failures' },
        h('summary', { class: 'error quiet' }, plural(failures.length, 'failed attempt')),
        h('ol', { class: 'failures' }, failures.map(failure)),
      ),
  ];
}

const waitNote = (progress, now) =>
  note(progress.waitingFor && [`Waits for ${waitOf(progress)}`, deadlineOf(progress, now)]);

const undoView = (undo, now) =>
  h(
    'div',
    { key: 'undo', class: 'undo' },
    titled(['Undo', badge(...stateOf(undo)), note(moment(undo.finishedAt ?? undo.startedAt, now))]),
    waitNote(undo, now),
    troubleOf(undo, now),
  );

function stepCell(workflow, step, now) {
  const { name, jobId, children, join, result, undo, signals, waitingFor } = step;
  const [text, tone] = stateOf(step);
  return [
    h('span', { class: `dot ${tone}` }),
    titled([jobId ? link(linkTo('job', { id: jobId }), name) : name, badge(text, tone)]),
    code(step.arguments),
    code(result && `→ ${result}`),
    waitingFor ? waitNote(step, now) : note(signals && `Signal: ${signals.join(' or ')}`),
    children && childrenView({ parent: workflow.id, join }, children),
    troubleOf(step, now),
    undo && undoView(undo, now),
  ];
}

function endSleepButton(workflow, { name }) {
  const consequence = 'The workflow goes on at once, as if the time had passed.';
  const button = actionButton({
    label: 'End the sleep',
    subject: name,
    action: 'end-sleep',
    parameters: { id: workflow.id, step: name },
    done: `Ended ${name}.`,
    confirm: {
      question: `End ${name} now?`,
      details: [factList(factsAbout(workflow)), h('p', {}, consequence)],
      isDangerous: false,
    },
  });
  return { ...button, key: `end ${name}` };
}

function retryFromButton(workflow, { name }) {
  const { id, state, finishedAt } = workflow;
  const consequence =
    'This step runs again, and so does all that came after it, also what has completed. No undo runs first.';
  const button = actionButton({
    label: 'Retry from here',
    subject: name,
    action: 'retry-from',
    parameters: { id, state, finishedAt, step: name },
    done: `Put back in the queue, from ${name}.`,
    confirm: {
      question: `Retry from ${name}?`,
      details: [factList(factsAbout(workflow)), h('p', {}, consequence)],
      label: 'Retry from this step',
    },
  });
  return { ...button, key: 'retry-from' };
}

function stepButton(workflow, step, { hasUndone, nextSleep }) {
  // What has been undone cannot be gone back to.
  if (workflow.state === 'dead') return !hasUndone && retryFromButton(workflow, step);
  return step.name === nextSleep && endSleepButton(workflow, step);
}

function took({ startedAt, finishedAt, state }, now) {
  const end = finishedAt ?? (['running', 'waiting'].includes(state) && now);
  return end ? duration(new Date(end) - new Date(startedAt)) : null;
}

/** The latest steps, in their order. `showMore` asks for earlier ones. */
export function timelineView(workflow, steps, now, { readOnly, showMore }) {
  if (steps.total === 0) return h('p', { class: 'empty' }, 'It has not come to a step yet.');
  const columns = [
    { label: 'Steps, in order', kind: 'main', cell: (step) => stepCell(workflow, step, now) },
    { label: 'Attempts', kind: 'number narrow', cell: ({ attempts }) => attempts || null },
    { label: 'Started', kind: 'number', cell: ({ startedAt }) => moment(startedAt, now) },
    { label: 'Took', kind: 'number time', cell: took },
    !readOnly && {
      label: 'Actions',
      kind: 'actions',
      cell: (step) => stepButton(workflow, step, steps),
    },
  ].filter(Boolean);
  const earlier = steps.total - steps.items.length;
  return h(
    'div',
    { key: 'timeline', class: 'timeline' },
    earlier > 0 &&
      h(
        'div',
        { class: 'toolbar' },
        note(plural(earlier, 'earlier step')),
        h('button', { type: 'button', onclick: showMore }, 'Show more'),
      ),
    table(columns, steps.items, now),
  );
}
