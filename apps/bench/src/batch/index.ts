import 'reflect-metadata';
import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { integerFrom } from 'nestjs-async/internal';
import { compare, target, withScratchDatabase } from '../harness.js';
import type { Measurement } from './contender.js';
import { seed, type Contender } from './settlement.js';

const setting = (name: string, least: number, standard: number): number =>
  integerFrom(least)(process.env[name] ?? standard, name);

const ROWS = setting('BENCH_BATCH_ROWS', 1, 1_000_000);
/** 0 leaves the long run out. */
const LONG_ROWS = setting('BENCH_BATCH_LONG_ROWS', 0, 10_000_000);
const ROUNDS = setting('BENCH_BATCH_ROUNDS', 1, 3);
const HEAP_MEGABYTES = 128;

function measure(url: string, contender: Contender, flags: string[] = []): Measurement {
  const entry = fileURLToPath(new URL('contender.js', import.meta.url));
  const output = execFileSync(process.execPath, [...flags, entry, url, contender]);
  return JSON.parse(output.toString()) as Measurement;
}

const LOOP = 'hand-written keyset and unnest loop';
const SHIPPED = 'keysetReader and bulkWriter';
const OWN = 'a generator and a writer of your own';

const rates = await withScratchDatabase(async (url) => {
  await seed(url, ROWS);
  return compare({
    title: `Settling ${ROWS.toLocaleString('en-US')} rows, 1,000 to a transaction`,
    unit: 'rows/s',
    rounds: ROUNDS,
    warmUps: 0,
    contenders: {
      [LOOP]: () => measure(url, 'loop').rate,
      [SHIPPED]: () => measure(url, 'shipped').rate,
      [OWN]: () => measure(url, 'own').rate,
    },
  });
});
target('shipped parts against the loop', rates[SHIPPED] / rates[LOOP], { atLeast: 0.9 });
target('your own parts against the loop', rates[OWN] / rates[LOOP], { atLeast: 0.9 });

if (LONG_ROWS > 0) {
  const { rate, heapMegabytes } = await withScratchDatabase(async (url) => {
    await seed(url, LONG_ROWS);
    return measure(url, 'shipped', [`--max-old-space-size=${HEAP_MEGABYTES}`]);
  });
  console.log(
    `\nSettling ${LONG_ROWS.toLocaleString('en-US')} rows with the heap limited to ` +
      `${HEAP_MEGABYTES} MB: ${Math.round(rate).toLocaleString('en-US')} rows/s`,
  );
  target('against the shorter run', rate / rates[SHIPPED], { atLeast: 0.9 });
  target('peak heap', heapMegabytes, { atMost: HEAP_MEGABYTES }, ' MB');
}
