import { parseArgs } from 'node:util';
import type { Fault } from './cluster.js';
import { FIGURES, type Figure } from './figures.js';
import { measureHeap } from './heap.js';
import type { Engine } from './timing-audit.js';
import { complaints } from './instance.js';
import { checkPatch } from './patches.js';
import { PostgresServer } from './postgres-server.js';
import { CUT_RUNS, type CutRun } from './safeguards.js';
import { play } from './scenario.js';

const FAULTS: Record<Engine, Fault[]> = {
  'pg-boss': [
    'SIGTERM',
    'SIGKILL',
    'SIGSTOP',
    'PostgreSQL restart',
    'silent connections',
    'SIGTERM, too slow',
    'rolling deploy',
    'SIGKILL',
  ],
  BullMQ: [
    'Redis restart',
    'SIGKILL',
    'SIGSTOP between chunks',
    'PostgreSQL restart',
    'silent connections',
    'SIGTERM, too slow',
    'rolling deploy',
    'Redis restart',
  ],
};
/** Two bytes for each of a million tasks: any object that stayed behind would be more. */
const HEAP_GROWTH_LIMIT = 2_000_000;
/** Only for a suite that hangs. It needs about half of this. */
const TIME_LIMIT_MINUTES = 20;

const { values } = parseArgs({
  options: {
    seed: { type: 'string', default: '1' },
    only: { type: 'string', default: '' },
    orders: { type: 'string', default: '4000' },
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

async function checkCuts({ faults, safeguards }: CutRun): Promise<void> {
  const patches = safeguards.flatMap(({ cut }) => cut);
  const run = { seed, engine: 'pg-boss', orders: 400, patienceMillis: 16_000 } as const;
  const result = await play(postgres, { ...run, faults, patches });
  for (const { name, figures } of safeguards) {
    for (const figure of figures) {
      const count = result.figures[figure]!;
      check(count > 0, `without ${name}, ${FIGURES[figure]}: ${count}`);
    }
  }
}

async function checkEngine(engine: Engine): Promise<void> {
  const run = { seed, engine, orders: Number(values.orders), patienceMillis: 60_000 };
  const result = await play(postgres, { ...run, faults: FAULTS[engine], patches: [] });
  for (const [name, count] of Object.entries(result.evidence))
    check(count > 0, `${name}: ${count}`);
  for (const [figure, count] of Object.entries(result.figures)) {
    check(count === 0, `${FIGURES[figure as Figure]}: ${count}`);
  }
}

const parts = new Map([['The heap', checkHeap]]);
for (const run of CUT_RUNS) {
  parts.set(`Cuts, under ${run.faults.join('; ') || 'no fault'}`, () => checkCuts(run));
}
for (const engine of ['pg-boss', 'BullMQ'] as const) {
  parts.set(`${engine}, under ${FAULTS[engine].join('; ')}`, () => checkEngine(engine));
}
const chosen = [...parts].filter(([title]) =>
  title.toLowerCase().startsWith(values.only.toLowerCase()),
);
if (chosen.length === 0) {
  throw new Error(`--only takes the start of one of these:\n${[...parts.keys()].join('\n')}`);
}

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
for (const [title, run] of chosen) {
  console.log(`\n${title} (from ${Math.round(process.uptime())} s)`);
  complaints.clear();
  await run();
  if (process.exitCode) break;
}
const verdict = process.exitCode ? 'FAILED' : 'Every check has passed';
console.log(`\n${verdict}, with seed ${seed}, in ${Math.round(process.uptime())} s.`);
