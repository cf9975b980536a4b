import type { Figure } from './figures.js';
import type { Fault } from './faults.js';
import type { Patch } from './patches.js';
import type { Place } from './scenario.js';

export interface Safeguard {
  readonly name: string;
  /** Those that must rise above zero without it. */
  readonly figures: readonly Figure[];
  /** How to take it out of the built code. */
  readonly cut: readonly Patch[];
}

/** Safeguards share a run only if none of them can raise the figure of another. */
export interface CutRun {
  readonly name: string;
  readonly place: Place;
  readonly faults: readonly Fault[];
  readonly safeguards: readonly Safeguard[];
}

function patch(path: string, find: string, replace: string): Patch {
  return { file: `packages/${path.replace('/', '/dist/esm/')}.js`, find, replace };
}

const underADeploy: Safeguard[] = [
  {
    name: 'recovering a workflow that was undone',
    figures: ['unfinished'],
    cut: [patch('workflows/unwinding', "type: 'refused', error:", "type: 'dead', error:")],
  },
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
    name: 'order keys',
    figures: ['disordered'],
    cut: [patch('durable/job-keys', 'if (!orderKey)', 'if (true)')],
  },
  {
    name: 'limits by key',
    figures: ['crowded', 'rushed'],
    cut: [patch('durable/job-keys', 'limit.key(...args)', 'Math.random()')],
  },
  {
    name: 'keeping a job that has failed',
    figures: ['uncharged', 'untold'],
    cut: [
      patch(
        'engine/settlement',
        "case 'retry': {",
        "$& return { claim, state: 'completed', keep: 0 };",
      ),
    ],
  },
  {
    name: 'leaving an unknown job to a process that knows it',
    figures: ['strayed'],
    cut: [
      patch(
        'durable/worker/job-kinds',
        '#noteUnserved(kinds) {',
        `$& const { reader, controls } = this.parts.engine;
            for (const { name } of kinds) reader.listIds({ name, states: ['waiting'] }, { limit: 99 })
              .then(({ items }) => controls.cancel(items)).catch(() => {});`,
      ),
    ],
  },
  {
    name: 'former names',
    figures: ['stranded'],
    cut: [patch('durable/durable-methods', '[name, ...formerNames]', '[name]')],
  },
  {
    name: "giving waiting jobs today's keys",
    figures: ['unlimited'],
    cut: [
      patch(
        'durable/worker/job-kinds',
        'return revision;',
        'return { ...revision, keys: undefined };',
      ),
    ],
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
    figures: ['stuck', 'slow'],
    cut: [patch('engine/liveness', 'findDead({ others, uptime }, now) {', '$& return [];')],
  },
];

const underAPause: Safeguard[] = [
  {
    name: 'leaving its jobs to a silent worker that is still connected',
    figures: ['overlapped'],
    cut: [
      patch(
        'engine/liveness',
        '#allowedSilence({ id, lease, isConnected }, now) {',
        '$& return KILLED_MILLIS;',
      ),
    ],
  },
  {
    name: 'storing a job inside the transaction',
    figures: ['chargedInVain'],
    cut: [
      patch(
        'durable/enqueue/enqueuer',
        'transaction = currentTransaction();',
        'transaction = undefined;',
      ),
    ],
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

const underBrokenConnections: Safeguard[] = [
  {
    name: 'storing an outcome again after a failure',
    figures: ['decided'],
    cut: [patch('durable/worker/retrying-writer', 'const isFinal =', '$& true ||')],
  },
  {
    name: "each statement's deadline",
    figures: ['hung'],
    cut: [patch('sql/postgres/connection', 'reject(this.giveUp(timeout + GRACE))', '{}')],
  },
];

const onARedisCluster: Safeguard[] = [
  {
    name: 'claiming jobs while Redis is full',
    figures: ['undrained'],
    cut: [
      patch(
        'bullmq/lua/prelude',
        "if isFull and not probe.err:find('OOM')",
        "if isFull and scriptName == 'claim'",
      ),
    ],
  },
  {
    name: 'keeping a job in the outbox until Redis has it',
    figures: ['unreminded'],
    cut: [patch('durable/outbox/relay', '#deliveries.add(row.command)', '$&.catch(() => {})')],
  },
  {
    name: 'the two keys that keep a script off a slot that is moving',
    figures: ['unmoved'],
    cut: [patch('bullmq/store', '`${this.base}probe`', 'this.base')],
  },
];

const ofWorkflows: Safeguard[] = [
  {
    name: 'giving a signal to only one wait',
    figures: ['wrong'],
    cut: [patch('workflows/waits', 'signals.filter(({ position }) =>', '$& true ||')],
  },
  {
    name: "committing a step's record in its transaction",
    figures: ['rebooked'],
    cut: [
      patch('workflows/decorators', 'function Step(options = {}) {', '$& delete options.atomic;'),
    ],
  },
  {
    name: 'undoing the steps that have completed',
    figures: ['unreleased'],
    cut: [patch('workflows/unwinding', 'function stepsToUndoIn(history) {', '$& return [];')],
  },
  {
    name: 'waiting for every child',
    figures: ['misjoined'],
    cut: [patch('workflows/waits', 'group && hasEnded(group)', 'group')],
  },
];

export const CUT_RUNS: readonly CutRun[] = [
  { name: 'deploy', place: 'PostgreSQL', faults: ['rolling deploy'], safeguards: underADeploy },
  {
    name: 'redis',
    place: 'Redis Cluster',
    faults: ['full Redis', 'reshard'],
    safeguards: onARedisCluster,
  },
  {
    name: 'kills',
    place: 'PostgreSQL',
    faults: ['SIGTERM, too slow', 'SIGKILL'],
    safeguards: underKills,
  },
  {
    name: 'connections',
    place: 'PostgreSQL',
    faults: ['FATAL errors', 'silent connections'],
    safeguards: underBrokenConnections,
  },
  {
    name: 'freeze',
    place: 'PostgreSQL',
    faults: ['SIGSTOP between chunks'],
    safeguards: [...underAPause, ...ofWorkflows],
  },
];
