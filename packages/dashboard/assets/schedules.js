import { actionButton } from './actions.js';
import { badge, code, count, duration, errorText, moment, note, titled } from './format.js';
import { THIS_PROCESS } from './panel.js';

const STATES = {
  paused: badge('Paused', 'warn'),
  disabled: badge('Disabled'),
  finished: badge('Finished'),
};

function lastRun({ last }, now) {
  if (!last?.endedAt) return moment(last?.startedAt, now);
  const took = duration(new Date(last.endedAt) - new Date(last.startedAt));
  const outcome =
    last.outcome === 'failed' ? note(`failed after ${took}`, 'bad') : note(`took ${took}`);
  return [moment(last.startedAt, now), outcome];
}

function actions({ name, state, running, locked }) {
  const button = (label, action, done) =>
    actionButton({ label, subject: name, action, parameters: { name }, done });
  const others = locked ? ' Other processes still run it.' : '';
  // One place for both, so the focus stays on it when it changes.
  const toggle = {
    scheduled: button('Pause', 'pause-schedule', `Paused ${name} in this process.${others}`),
    paused: button('Resume', 'resume-schedule', `Resumed ${name}.`),
  };
  return [
    toggle[state],
    button('Run now', 'run-schedule', `Asked for ${running ? 'another' : 'a'} run of ${name}.`),
  ];
}

export const schedules = {
  view: 'schedules',
  title: 'Schedules',
  scope: THIS_PROCESS,
  every: 1000,
  empty: 'No job is scheduled.',
  columns: [
    {
      label: 'Job',
      kind: 'main',
      cell: ({ name, state, running, locked, trigger, last }) =>
        titled(
          [name, STATES[state], running && badge('Running', 'busy')],
          code(locked ? `${trigger} · once per cluster` : trigger),
          errorText(last?.error),
        ),
    },
    { label: 'Last run', cell: lastRun },
    { label: 'Next run', cell: ({ nextRun }, now) => moment(nextRun, now) },
    { label: 'Missed', kind: 'number narrow', cell: ({ missed }) => count(missed) },
    { label: 'Actions', kind: 'actions', cell: actions },
  ],
};
