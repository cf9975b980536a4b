import { actionButton } from './actions.js';
import { linkTo } from './address.js';
import { badge, code, count, duration, errorText, link, moment, note, titled } from './format.js';
import { CLUSTER, THIS_PROCESS } from './panel.js';

function stateOf({ state, pausedInCluster }) {
  if (state === 'paused') {
    return badge(pausedInCluster ? 'Paused in the cluster' : 'Paused in this process', 'warn');
  }
  return { disabled: badge('Disabled'), finished: badge('Finished') }[state];
}

function scheduleCell(schedule) {
  const { name, running, locked, trigger, last, lockFailure } = schedule;
  return titled(
    [name, stateOf(schedule), running && badge('Running', 'busy')],
    code(locked ? `${trigger} · once per cluster` : trigger),
    errorText((lockFailure ?? last)?.error),
  );
}

function lastRun({ last, lockFailure }, now) {
  if (lockFailure) return badge('Its lock is failing', 'bad');
  if (!last?.endedAt) return moment(last?.startedAt, now);
  const took = duration(new Date(last.endedAt) - new Date(last.startedAt));
  const outcome =
    last.outcome === 'failed' ? note(`failed after ${took}`, 'bad') : note(`took ${took}`);
  return [moment(last.startedAt, now), outcome];
}

function actions({ name, state, running, canPauseInCluster }) {
  const button = (label, action, done) =>
    actionButton({ label, subject: name, action, parameters: { name }, done });
  const where = canPauseInCluster ? 'in every process' : 'in this process only, until it restarts';
  // One place for both, so the focus stays on it when it changes.
  const toggle = {
    scheduled: button('Pause', 'pause-schedule', `Paused ${name} ${where}.`),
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
    { label: 'Job', kind: 'main', cell: scheduleCell },
    { label: 'Last run', cell: lastRun },
    { label: 'Next run', cell: ({ nextRun }, now) => moment(nextRun, now) },
    { label: 'Missed', kind: 'number narrow', cell: ({ missed }) => count(missed) },
    { label: 'Actions', kind: 'actions', cell: actions },
  ],
};

/** The largest unit that divides the interval, so that nothing is rounded away. */
function intervalOf(millis) {
  const units = Object.entries({ d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000, ms: 1 });
  const [unit, size] = units.find(([, size]) => millis % size === 0) ?? units.at(-1);
  return `${millis / size} ${unit}`;
}

function storedToggle({ key, isPaused }) {
  const [label, action, done] = isPaused
    ? ['Resume', 'resume-stored-schedule', `Resumed ${key}.`]
    : ['Pause', 'pause-stored-schedule', `Paused ${key} in every process.`];
  return actionButton({ label, subject: key, action, parameters: { key }, done });
}

export const storedSchedules = {
  view: 'stored-schedules',
  title: 'Stored schedules',
  scope: CLUSTER,
  every: 3000,
  empty: 'No schedule is stored.',
  columns: [
    {
      label: 'Key',
      kind: 'main',
      cell: ({ key, isPaused, cron, zone, every }) =>
        titled(
          [key, isPaused && badge('Paused', 'warn')],
          code(cron ? `cron ${cron} (${zone})` : `every ${intervalOf(every)}`),
        ),
    },
    { label: 'Method', kind: 'wide', cell: ({ name }) => link(linkTo('jobs', { name }), name) },
    { label: 'Next run', cell: ({ nextRunAt }, now) => moment(nextRunAt, now) },
    { label: 'Actions', kind: 'actions', cell: storedToggle },
  ],
};
