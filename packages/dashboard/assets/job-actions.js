import { confirmed, taskButton, tell } from './actions.js';
import { h } from './dom.js';
import { count, plural } from './format.js';
import { ask } from './server.js';

/** A search of a large history can take as long as the server allows it. */
const SEARCH_TIMEOUT = 60_000;

/** How much of a URL the ids of one request may take. Proxies commonly refuse 8 kB. */
const IDS_LENGTH = 4_000;

/** A bulk action goes through `states` in this order, so that a job which ends lets no other start. */
const ACTIONS = {
  retry: {
    label: 'Retry',
    states: ['dead'],
    done: 'Put back in the queue',
    consequence: 'Each runs again, with all its attempts.',
    forWorkflows: 'A workflow goes on where it has stopped.',
    otherRefusal: ', or a newer job has its key',
    isOldestFirst: true,
  },
  promote: {
    label: 'Run now',
    bulkLabel: 'Run all now',
    question: (jobs) => `Run ${jobs} now?`,
    states: ['delayed'],
    done: 'Made due now',
    consequence: 'Their delays and backoffs end at once.',
    forWorkflows: 'No workflow is woken from a sleep.',
    isOldestFirst: true,
  },
  cancel: {
    label: 'Cancel',
    states: ['delayed', 'waiting', 'running'],
    done: 'Cancelled',
    consequence: 'A waiting job never runs, and a running one is aborted. This cannot be undone.',
    forWorkflows: 'A workflow cancels its children, and runs the undos of its steps.',
    isDangerous: true,
  },
  delete: {
    label: 'Delete',
    states: ['delayed', 'waiting', 'completed', 'dead', 'cancelled'],
    done: 'Deleted',
    consequence: 'A deleted job never runs, and its history is gone. This cannot be undone.',
    forWorkflows: 'A workflow runs none of its undos, and its children go on. Cancel stops them.',
    isDangerous: true,
  },
};

export const FILTER_FIELDS = {
  state: 'State',
  queue: 'Queue',
  name: 'Method',
  error: 'Error',
  tag: 'Tag',
  parent: 'Child of',
  join: 'Join',
  since: 'Created within',
  until: 'Created before',
};

/** The actions that apply to a state, or all of them without one. */
export const actionsFor = (state) =>
  Object.keys(ACTIONS).filter((action) => !state || ACTIONS[action].states.includes(state));

/** What a dialog says about its subject, from pairs of a term and a value. */
export function factList(facts) {
  const rows = facts
    .filter(([, value]) => value)
    .map(([term, value]) => h('div', {}, h('dt', {}, term), h('dd', {}, value)));
  return h('dl', { class: 'facts' }, rows);
}

export const factsAbout = ({ id, name, state, tags, error, arguments: shown }) => [
  ['Method', name],
  ['Arguments', shown],
  ['Tags', tags.join(', ')],
  ['State', state],
  ['Error', error?.summary],
  ['Id', id],
];

function confirmation(action, subject, facts, jobs) {
  const { label, question, consequence, forWorkflows, isDangerous = false } = ACTIONS[action];
  const hasWorkflow = jobs.some(({ isWorkflow }) => isWorkflow);
  return {
    question: question?.(subject) ?? `${label} ${subject}?`,
    details: [factList(facts), h('p', {}, consequence, hasWorkflow && ` ${forWorkflows}`)],
    label: question?.(subject).slice(0, -1) ?? `${label} ${subject}`,
    isDangerous,
  };
}

/**
 * The parameters of each request: some ids, and the state in which the operator saw those jobs. The
 * server leaves a job that is no longer in it.
 */
function* requestsFor(action, jobs) {
  const { states } = ACTIONS[action];
  // To stop it is no more than was agreed to, whichever of these states it is in by now.
  const mayMove = (job) =>
    action === 'cancel' && job.state !== 'dead' && (job.isWorkflow || job.state === 'running');
  const seen = [...new Set([...states, ...jobs.map(({ state }) => state)])];
  const groups = [
    ...seen.map((state) => [[state], jobs.filter((job) => job.state === state && !mayMove(job))]),
    [states, jobs.filter(mayMove)],
  ];
  for (const [state, group] of groups) {
    for (const part of partsOf(group)) {
      const times = part.map(({ finishedAt }) => finishedAt ?? '');
      yield { id: part.map(({ id }) => id), state, finishedAt: times.sort().at(-1) };
    }
  }
}

function* partsOf(jobs) {
  let [part, length] = [[], 0];
  for (const job of jobs) {
    part.push(job);
    length += `&${new URLSearchParams({ id: job.id })}`.length;
    if (length < IDS_LENGTH) continue;
    yield part;
    [part, length] = [[], 0];
  }
  if (part.length > 0) yield part;
}

function isOffered(action, { state, isWorkflow, waitingFor }) {
  // It may have steps to undo. No bulk action does that to dead letters.
  if (action === 'cancel' && state === 'dead') return isWorkflow;
  // A suspended workflow is woken on its own page, where the sleep has a name.
  if (action === 'promote' && ['sleep', 'signal', 'children'].includes(waitingFor)) return false;
  return actionsFor(state).includes(action);
}

function jobButton(action, job) {
  const { label, done, isDangerous } = ACTIONS[action];
  // A dead workflow needs its key for a cancel, as for a retry.
  const needsKey = action === 'cancel' && job.state === 'dead';
  const { otherRefusal = '' } = ACTIONS[needsKey ? 'retry' : action];
  const { id, name, isWorkflow, arguments: shown } = job;
  const subject = isWorkflow ? 'this workflow' : 'this job';

  async function run() {
    const dialog = confirmation(action, subject, factsAbout(job), [job]);
    if (isDangerous && !(await confirmed(dialog))) return undefined;
    const [request] = requestsFor(action, [job]);
    const result = await ask('POST', `${action}-jobs`, request);
    if (result.count > 0) return `${done}: ${name}, ${shown ?? id}.`;
    throw new Error(`Nothing was done: that job has changed since it was shown${otherRefusal}.`);
  }

  // When the state changes, the focus must not pass to a button that does something else.
  return { ...taskButton({ label, subject: `${name} ${shown ?? id}`, run }), key: action };
}

export const jobButtons = (job) =>
  actionsFor()
    .filter((action) => isOffered(action, job))
    .map((action) => jobButton(action, job));

/** Every job that the action would change now, in the order in which it should get them. */
async function select(action, filter) {
  const { states, isOldestFirst } = ACTIONS[action];
  const among = filter.state ?? states;
  const jobs = [];
  let after = '';
  do {
    if (after) tell(`Counting: ${plural(jobs.length, 'job')} so far…`, 'busy');
    const page = await ask('GET', 'selection', { ...filter, among, after }, SEARCH_TIMEOUT);
    jobs.push(...page.items.filter((job) => isOffered(action, job)));
    after = page.next;
  } while (after);
  tell('');
  return isOldestFirst ? jobs.reverse() : jobs;
}

async function actOnAll(action, jobs) {
  const { done, otherRefusal = '' } = ACTIONS[action];
  let [sent, changed] = [0, 0];
  try {
    for (const request of requestsFor(action, jobs)) {
      tell(
        `Working: ${count(sent)} of ${plural(jobs.length, 'job')}. Keep this page open.`,
        'busy',
      );
      changed += (await ask('POST', `${action}-jobs`, request)).count;
      sent += request.id.length;
    }
  } catch (error) {
    const progress = `It stopped after ${count(changed)} of ${plural(jobs.length, 'job')}.`;
    throw new Error(`${error.message} ${progress}`, { cause: error });
  }
  const left = jobs.length - changed;
  const rest = ` Left alone: ${plural(left, 'job')}. Each has changed meanwhile${otherRefusal}.`;
  return `${done}: ${plural(changed, 'job')}.${left > 0 ? rest : ''}`;
}

/**
 * Acts on the very jobs that were counted for its dialog.
 *
 * @param filterAtClick for a filter that the operator may still be typing
 */
export function bulkButton(action, shownFilter, filterAtClick = () => shownFilter) {
  const { label, bulkLabel = `${label} all` } = ACTIONS[action];

  async function run() {
    const filter = filterAtClick();
    const jobs = await select(action, filter);
    if (jobs.length === 0) return `${bulkLabel} applies to none of the jobs that match.`;
    const facts = Object.entries(FILTER_FIELDS).map(([field, term]) => [term, filter[field]]);
    const dialog = confirmation(action, plural(jobs.length, 'job'), facts, jobs);
    return (await confirmed(dialog)) ? actOnAll(action, jobs) : undefined;
  }

  const subject = `jobs of ${Object.values(shownFilter).join(', ')}`;
  return { ...taskButton({ label: bulkLabel, subject, run }), key: action };
}
