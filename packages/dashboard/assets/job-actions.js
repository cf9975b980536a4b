import { actionButton, confirmed, taskButton, tell } from './actions.js';
import { h } from './dom.js';
import { plural } from './format.js';
import { ask } from './server.js';

/** A count over a large history can take as long as the server allows it. */
const COUNT_TIMEOUT = 60_000;

const ACTIONS = {
  retry: {
    label: 'Retry',
    states: ['dead'],
    done: 'Put back in the queue',
    consequence: 'Each runs again, with all its attempts.',
  },
  promote: {
    label: 'Run now',
    bulkLabel: 'Run all now',
    question: (jobs) => `Run ${jobs} now?`,
    states: ['delayed'],
    done: 'Made due now',
    consequence: 'Their delays and backoffs end at once.',
  },
  cancel: {
    label: 'Cancel',
    states: ['waiting', 'delayed', 'running'],
    done: 'Cancelled',
    consequence: 'A waiting job never runs, and a running one is aborted. This cannot be undone.',
    isDangerous: true,
  },
  delete: {
    label: 'Delete',
    states: ['waiting', 'delayed', 'completed', 'dead', 'cancelled'],
    done: 'Deleted',
    consequence: 'A deleted job never runs, and its history is gone. This cannot be undone.',
    isDangerous: true,
  },
};

const FIELDS = {
  state: 'State',
  queue: 'Queue',
  name: 'Method',
  error: 'Error',
  tag: 'Tag',
  since: 'Created within',
  until: 'Created before',
};

/** The actions that apply to a state, or all of them without one. */
export const actionsFor = (state) =>
  Object.keys(ACTIONS).filter((action) => !state || ACTIONS[action].states.includes(state));

function confirmation(action, jobs, facts) {
  const { label, question, consequence, isDangerous = false } = ACTIONS[action];
  const rows = facts
    .filter(([, value]) => value)
    .map(([term, value]) => h('div', {}, h('dt', {}, term), h('dd', {}, value)));
  return {
    question: question?.(jobs) ?? `${label} ${jobs}?`,
    details: [h('dl', { class: 'facts' }, rows), h('p', {}, consequence)],
    label: question?.(jobs).slice(0, -1) ?? `${label} ${jobs}`,
    isDangerous,
  };
}

export function jobButtons({ id, name, state, tags, error, arguments: shown }) {
  const facts = [
    ['Method', name],
    ['Arguments', shown],
    ['Tags', tags.join(', ')],
    ['Error', error?.summary],
    ['Id', id],
  ];
  return actionsFor(state).map((action) => {
    const { label, done, isDangerous } = ACTIONS[action];
    const button = actionButton({
      label,
      subject: `${name} ${shown ?? id}`,
      action: `${action}-job`,
      parameters: { id },
      done: `${done}: ${name}, ${shown ?? id}.`,
      confirm: isDangerous && confirmation(action, 'this job', facts),
    });
    // When the state changes, the focus must not pass to a button that does something else.
    return { ...button, key: action };
  });
}

/** Acts on all the jobs that match, after the operator has seen how many they are. */
export function bulkButton(action, filter) {
  const { label, bulkLabel = `${label} all`, done } = ACTIONS[action];
  const facts = Object.entries(FIELDS).map(([field, term]) => [term, filter[field]]);

  async function run() {
    const { count, until } = await ask('GET', `count-to-${action}`, filter, COUNT_TIMEOUT);
    if (count === 0) return `${bulkLabel} applies to none of the jobs that match.`;
    if (!(await confirmed(confirmation(action, plural(count, 'job'), facts)))) return undefined;
    tell(`Working on ${plural(count, 'job')}…`, 'busy');
    const result = await ask('POST', `${action}-jobs`, { ...filter, until });
    const rest =
      result.count < count ? ' The others no longer matched, or could not be changed.' : '';
    return `${done}: ${plural(result.count, 'job')}.${rest}`;
  }

  const subject = `jobs of ${Object.values(filter).join(', ')}`;
  return { ...taskButton({ label: bulkLabel, subject, run }), key: action };
}

export const FILTER_FIELDS = Object.keys(FIELDS);
