import { parseArgs } from 'node:util';
import { FIGURES, type Figure } from './audit.js';
import type { Fault } from './cluster.js';
import { measureHeap } from './heap.js';
import { PostgresServer } from './postgres-server.js';
import { SAFEGUARDS } from './safeguards.js';
import { play } from './scenario.js';

const FAULTS: Fault[] = [
  'SIGTERM',
  'SIGKILL',
  'SIGSTOP',
  'PostgreSQL restart',
  'SIGTERM, too slow',
  'SIGKILL',
];
/** Two bytes for each of a million tasks: any object that stayed behind would be more. */
const HEAP_GROWTH_LIMIT = 2_000_000;
const TIME_LIMIT = 10 * 60_000;

const seed = Number(parseArgs({ options: { seed: { type: 'string', default: '1' } } }).values.seed);
const figures = Object.keys(FIGURES) as Figure[];

function check(holds: boolean, finding: string): void {
  console.log(`${holds ? 'ok    ' : 'FAILED'} ${finding}`);
  if (!holds) process.exitCode = 1;
}

// Exiting, unlike dying of a signal, runs the handlers that end the servers.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));
setTimeout(() => {
  check(false, 'The suite ends within ten minutes');
  process.exit();
}, TIME_LIMIT).unref();

console.log('The heap');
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

const server = new PostgresServer();
await server.start();

console.log(`\nEach figure without its safeguard (seed ${seed})`);
for (const figure of figures) {
  const { name, faults } = SAFEGUARDS[figure];
  const result = await play(server, { seed, orders: 500, faults, withoutSafeguardOf: figure });
  const count = result.figures[figure];
  check(count > 0, `without ${name}, ${FIGURES[figure]}: ${count}`);
}

console.log(`\nWith every safeguard, under a flapping gateway and ${FAULTS.join('; ')}`);
const result = await play(server, { seed, orders: 5_000, faults: FAULTS });
for (const [name, count] of Object.entries(result.evidence)) check(count > 0, `${name}: ${count}`);
if (figures.some((figure) => result.figures[figure] > 0)) process.exitCode = 1;
console.log(`\nIt took ${Math.round(process.uptime())} s.`);
console.log(figures.map((figure) => `${FIGURES[figure]}: ${result.figures[figure]}`).join('; '));
