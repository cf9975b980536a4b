import { millisOf } from '../harness.js';
import { distant } from './distant.js';
import { largeStore } from './large-store.js';
import { options, OPTIONS } from './options.js';
import { longKey, oneKey } from './ordered.js';
import { pickup } from './pickup.js';
import { processes } from './processes.js';
import { awaitedCalls, storing } from './storing.js';
import { backlog, peers, throughput } from './throughput.js';

const PARTS: Record<string, () => Promise<void>> = {
  throughput,
  peers,
  options: () => options(),
  'one-key': oneKey,
  'long-key': longKey,
  pickup,
  calls: awaitedCalls,
  storing,
  distant,
  processes,
  backlog,
  'large-store': largeStore,
};
/** Each row of `options` can also be asked for by itself. */
const known = {
  ...PARTS,
  ...Object.fromEntries(OPTIONS.map((name) => [name, () => options([name])])),
};

const asked =
  process.env.BENCH_DURABLE_PARTS?.toLowerCase().match(/[^\s,]+/g) ?? Object.keys(PARTS);
const unknown = asked.find((name) => !Object.hasOwn(known, name));
if (unknown) {
  throw new Error(`There is no part '${unknown}'. Choose from: ${Object.keys(known).join(', ')}.`);
}

for (const name of asked) {
  console.log(`  (${name} took ${Math.round((await millisOf(known[name]!)) / 1_000)} s)`);
}
