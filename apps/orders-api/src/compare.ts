import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { NO_SERVICES, startServer } from './server-process.js';

const MODES = ['none', 'async', 'sync'] as const;
const WARM_UP_ROUNDS = 3;
const ROUNDS = 21;
const TARGET_RATIO = 1.05;

type Mode = (typeof MODES)[number];

async function timeOrder(url: string, mode: Mode): Promise<number> {
  const start = performance.now();
  const response = await fetch(`${url}/orders?notify=${mode}`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ customer: 'c-1', item: 'tea', quantity: 1 }),
  });
  const body = await response.text();
  if (response.status !== 201) throw new Error(`POST /orders answered ${response.status}: ${body}`);
  return performance.now() - start;
}

/** The modes take turns, and the two that are compared swap places, so noise hits both alike. */
async function measure(url: string, rounds: number): Promise<Record<Mode, number[]>> {
  const times: Record<Mode, number[]> = { none: [], async: [], sync: [] };
  for (let round = 0; round < rounds; round++) {
    const turns: readonly Mode[] = round % 2 ? ['async', 'none', 'sync'] : MODES;
    for (const mode of turns) times[mode].push(await timeOrder(url, mode));
  }
  return times;
}

function median(values: number[]): number {
  return values.toSorted((left, right) => left - right)[Math.floor(values.length / 2)]!;
}

function print(times: Record<Mode, number[]>): void {
  const ratio = (mode: Mode): number => median(times[mode]) / median(times.none);
  const row = (label: string, cell: (mode: Mode) => string): void =>
    console.log(label.padEnd(10) + MODES.map((mode) => cell(mode).padStart(14)).join(''));

  console.log();
  row('', (mode) => `notify=${mode}`);
  row('median', (mode) => `${median(times[mode]).toFixed(1)} ms`);
  row('slowest', (mode) => `${Math.max(...times[mode]).toFixed(1)} ms`);
  row('ratio', (mode) => `${ratio(mode).toFixed(3)}×`);
  const verdict = ratio('async') <= TARGET_RATIO ? 'met' : 'MISSED';
  console.log(`\nTarget: async at most ${TARGET_RATIO}× none: ${verdict}.`);
}

console.log('Starting the application on a database of its own.');
const DATA_DIR = await mkdtemp(join(tmpdir(), 'orders-api-'));
const server = startServer({ ...NO_SERVICES, DATA_DIR, PAYMENT_URL: '', WEBHOOK_URL: '' });
const cleanUp = (): Promise<void> =>
  server.stop().then(() => rm(DATA_DIR, { recursive: true, force: true }));
process.on('SIGINT', () => void cleanUp().then(() => process.exit(130)));
try {
  const url = await server.url;
  console.log(`Timing POST /orders, ${ROUNDS} times in each mode after a warm-up.`);
  await measure(url, WARM_UP_ROUNDS);
  print(await measure(url, ROUNDS));
} finally {
  await cleanUp();
}
