import { parseArgs } from 'node:util';
import { FAULTS } from './faults.js';
import { FIGURES, type Figure } from './figures.js';
import { measureHeap } from './heap.js';
import { complaints } from './instance.js';
import { checkPatch } from './patches.js';
import { PostgresServer } from './postgres-server.js';
import { CUT_RUNS, type CutRun } from './safeguards.js';
import { play, type Scenario } from './scenario.js';

type Plan = Pick<Scenario, 'place' | 'orders' | 'faults'>;

// A kill comes before any outage, after which no worker is taken for dead for a few seconds.
const PLANS: Record<string, Plan> = {
  postgresql: {
    place: 'PostgreSQL',
    orders: 3_000,
    faults: [
      'SIGTERM',
      'SIGKILL',
      'SIGSTOP',
      'FATAL errors',
      'PostgreSQL restart',
      'silent connections',
      'SIGTERM, too slow',
      'rolling deploy',
    ],
  },
  redis: {
    place: 'Redis',
    orders: 3_000,
    faults: [
      'SIGKILL',
      'Redis restart',
      'SIGSTOP between chunks',
      'FATAL errors',
      'PostgreSQL restart',
      'full Redis',
      'silent connections',
      'SIGTERM, too slow',
      'rolling deploy',
    ],
  },
  'redis-cluster': {
    place: 'Redis Cluster',
    orders: 600,
    faults: ['reshard', 'another shard down', 'reshard'],
  },
};
/** These runs mostly wait, and a busy machine cannot make a figure fall to zero. */
const CUT_RUNS_AT_ONCE = 2;
/** Two bytes for each of a million tasks: any object that stayed behind would be more. */
const HEAP_GROWTH_LIMIT = 2_000_000;
/** Only for a suite that hangs. It needs less than half of this. */
const TIME_LIMIT_MINUTES = 40;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    seed: { type: 'string', default: '1' },
    orders: { type: 'string' },
    fault: { type: 'string', multiple: true },
  },
});
const seed = Number(values.seed);
const postgres = new PostgresServer();

function check(holds: boolean, finding: string): void {
  console.log(`${holds ? 'ok    ' : 'FAILED'} ${finding}`);
  if (!holds) process.exitCode = 1;
}

async function checkHeap(): Promise<void> {
  for (const [calls, load] of [
    [1_000_000, 0.25],
    [500_000, 10],
  ] as const) {
    const { completed, rejected, growth } = await measureHeap(calls, load);
    const isAsPlanned = load < 1 ? rejected === 0 : rejected >= calls * 0.85;
    check(
      isAsPlanned && growth < HEAP_GROWTH_LIMIT,
      `${calls} calls, ${completed} completed, ${rejected} rejected: it grew by ${growth} bytes`,
    );
  }
}

async function checkCuts({ place, faults, safeguards }: CutRun): Promise<void> {
  const patches = safeguards.flatMap(({ cut }) => cut);
  const result = await play(postgres, {
    seed,
    place,
    orders: 300,
    patienceMillis: 16_000,
    faults,
    patches,
  });
  for (const { name, figures } of safeguards) {
    for (const figure of figures) {
      const count = result.figures[figure]!;
      check(count > 0, `without ${name}, ${FIGURES[figure]}: ${count}`);
    }
  }
}

async function checkAllCuts(): Promise<void> {
  const runs = CUT_RUNS.values();
  const work = async (): Promise<void> => {
    for (const run of runs) await checkCuts(run);
  };
  await Promise.all(Array.from({ length: CUT_RUNS_AT_ONCE }, work));
}

async function checkPlan(plan: Plan): Promise<void> {
  const orders = Number(values.orders ?? plan.orders);
  const faults = values.fault?.map((name) => choose('fault', name, FAULTS)) ?? plan.faults;
  const result = await play(postgres, {
    ...plan,
    seed,
    orders,
    faults,
    patches: [],
    patienceMillis: 60_000,
  });
  for (const [name, count] of Object.entries(result.evidence)) {
    check(count > 0, `${name}: ${count}`);
  }
  for (const [figure, count] of Object.entries(result.figures)) {
    check(count === 0, `${FIGURES[figure as Figure]}: ${count}`);
  }
}

function choose<Name extends string>(what: string, given: string, names: readonly Name[]): Name {
  const found = names.find((name) => name.toLowerCase() === given.trim().toLowerCase());
  if (found !== undefined) return found;
  console.error(`There is no ${what} '${given}'. Choose from:\n${names.join('\n')}`);
  process.exit(2);
}

const scenarios = new Map([['heap', checkHeap]]);
for (const [name, plan] of Object.entries(PLANS)) scenarios.set(name, () => checkPlan(plan));
scenarios.set('cuts', checkAllCuts);
const usual = [...scenarios.keys()];
for (const run of CUT_RUNS) scenarios.set(`cuts-${run.name}`, () => checkCuts(run));
const chosen =
  positionals.length > 0
    ? positionals.map((name) => choose('scenario', name, [...scenarios.keys()]))
    : usual;

const safeguards = CUT_RUNS.flatMap((run) => run.safeguards);
safeguards.flatMap(({ cut }) => cut).forEach(checkPatch);
for (const figure of Object.keys(FIGURES) as Figure[]) {
  const hasCut = safeguards.some(({ figures }) => figures.includes(figure));
  if (!hasCut) throw new Error(`No cut shows that this figure can rise: ${FIGURES[figure]}`);
}

// Exiting, unlike dying of a signal, runs the handlers that end the servers.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));
setTimeout(() => {
  check(false, `The suite ends within ${TIME_LIMIT_MINUTES} minutes`);
  process.exit();
}, TIME_LIMIT_MINUTES * 60_000).unref();

process.once('exit', (code) => {
  if (code === 0) return;
  console.log('\nThe instances of the last run have logged:');
  for (const [complaint, count] of complaints) console.log(`${count} × ${complaint}`);
});

await postgres.start();
for (const name of chosen) {
  console.log(`\n${name} (from ${Math.round(process.uptime())} s)`);
  complaints.clear();
  await scenarios.get(name)!();
  if (process.exitCode) break;
}
const verdict = process.exitCode ? 'FAILED' : 'Every check has passed';
console.log(`\n${verdict}, with seed ${seed}, in ${Math.round(process.uptime())} s.`);
