import type { Figure } from './figures.js';
import type { Fault } from './cluster.js';
import type { Patch } from './patches.js';

export interface Safeguard {
  readonly name: string;
  /** Those that must rise above zero without it. */
  readonly figures: readonly Figure[];
  /** How to take it out of the built code. */
  readonly cut: readonly Patch[];
}

/** Safeguards share a run only if none of them can raise the figure of another. */
export interface CutRun {
  readonly faults: readonly Fault[];
  readonly safeguards: readonly Safeguard[];
}

function patch(path: string, find: string, replace: string): Patch {
  return { file: `packages/${path.replace('/', '/dist/esm/')}.js`, find, replace };
}

const withNoFault: Safeguard[] = [
  {
    name: 'the cluster lock',
    figures: ['doubled'],
    cut: [patch('scheduling/schedule/tick-runner', 'await this.#acquire(tick)', 'UNLOCKED')],
  },
  {
    name: 'a fresh context for each task',
    figures: ['misplaced'],
    cut: [patch('core/context/context-carrier', 'run(snapshot, work) {', '$& return work();')],
  },
  {
    name: 'the heartbeat',
    figures: ['overlapped'],
    cut: [patch('durable/engines/pg-boss/tickets', 'async touch(', 'async touch() {} async cut(')],
  },
  {
    name: 'one turn for each order key',
    figures: ['disordered'],
    cut: [patch('durable/engines/pg-boss/job-writer', '"order" IS NOT NULL,', 'false,')],
  },
  {
    name: "counting a key's places",
    figures: ['crowded'],
    cut: [patch('durable/engines/pg-boss/admission', "CASE WHEN ${key} = ''", '$& OR true')],
  },
  {
    name: "counting a key's tokens",
    figures: ['rushed'],
    cut: [patch('durable/engines/pg-boss/rate-buckets', "CASE WHEN ${key} = ''", '$& OR true')],
  },
];

const underKills: Safeguard[] = [
  {
    name: "heeding the transaction's outcome",
    figures: ['notifiedInVain'],
    cut: [patch('transactions/transactional-listener', '#follows(outcome) {', '$& return true;')],
  },
  {
    name: 'the drain at shutdown and the report at exit',
    figures: ['lost'],
    cut: [
      patch('core/lifecycle/shutdown', 'async #wait(drain) {', '$& return;'),
      patch('core/runtime', 'abandonNow(reason) {', '$& return;'),
    ],
  },
  {
    name: 'resuming from the checkpoint',
    figures: ['misbatched'],
    cut: [patch('batch/step/step-run', 'get position() {', '$& return undefined;')],
  },
  {
    name: "freeing a dead worker's jobs",
    figures: ['stuck'],
    cut: [patch('durable/engines/pg-boss/outcomes', 'async rescue() {', '$& return false;')],
  },
];

const underAPause: Safeguard[] = [
  {
    name: 'keeping a job stored until it has run',
    figures: ['uncharged', 'untold'],
    cut: [
      patch(
        'durable/worker/job-runs',
        'await this.#runner.run(job)',
        "(await this.claimed.release(job, unstarted(job, { type: 'completed' })), $&)",
      ),
    ],
  },
  {
    name: 'storing a job inside the transaction',
    figures: ['chargedInVain'],
    cut: [patch('durable/enqueue/enqueuer', '= currentTransaction();', '= undefined;')],
  },
  {
    // Either is enough to stop an owner that wakes up between two chunks.
    name: "the fence and the lease of a batch job's former owner",
    figures: ['misbatched'],
    cut: [
      patch('core/companion/lease', '#lose() {', '$& return;'),
      patch(
        'batch/repository/step-store',
        "(executionId)} AND status = 'running')",
        '(executionId)})',
      ),
      patch('batch/repository/step-store', 'return rows[0] && { isStop', 'return {}; $&'),
    ],
  },
];

const underADeploy: Safeguard = {
  name: 'leaving an unknown job to a process that knows it',
  figures: ['strayed'],
  cut: [
    patch('durable/durable-methods', 'canRun(name, classes) {', '$& return true;'),
    patch(
      'durable/worker/queue-worker',
      '#hold(claims, askedAt) {',
      `$& const isKnown = ({ name }) => this.parts.methods.find(name) !== undefined;
          const fail = (claim) => this.parts.engine.settle([{ claim, outcome: { type: 'dead' } }]);
          claims.filter((claim) => !isKnown(claim)).forEach(fail);
          claims = claims.filter(isKnown);`,
    ),
  ],
};

const underSilence: Safeguard = {
  name: "each statement's deadline",
  figures: ['hung'],
  cut: [patch('sql/postgres/connection', 'reject(this.giveUp(timeout + GRACE))', '{}')],
};

export const CUT_RUNS: readonly CutRun[] = [
  { faults: [], safeguards: withNoFault },
  { faults: ['SIGTERM, too slow', 'SIGKILL'], safeguards: underKills },
  { faults: ['SIGSTOP between chunks'], safeguards: underAPause },
  { faults: ['rolling deploy'], safeguards: [underADeploy] },
  { faults: ['silent connections'], safeguards: [underSilence] },
];
