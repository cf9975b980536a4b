import { compare, target } from '../harness.js';
import { durable } from './contenders.js';
import { drain, inFigures, JOBS, jobsTimes, ROUNDS } from './measures.js';
import { PLAIN, WORKLOADS, type WorkloadName } from './workloads.js';

/** The share of the plain rate that each must keep. */
const SHARES = {
  priority: 0.5,
  dedupe: 0.5,
  tags: 0.5,
  'progress-and-result': 0.5,
  debounce: 0.25,
  retry: 0.25,
  'order-key': 0.25,
  'concurrency-by-key': 0.25,
  'rate-by-key': 0.25,
} satisfies Partial<Record<WorkloadName, number>>;

type Option = keyof typeof SHARES;
export const OPTIONS = Object.keys(SHARES) as Option[];

export async function options(chosen = OPTIONS): Promise<void> {
  const contenders: Record<string, () => Promise<number>> = { plain: () => drain(durable, PLAIN) };
  for (const name of chosen) {
    contenders[name] = () => drain(durable, WORKLOADS[name], jobsTimes(2 * SHARES[name]));
  }
  const rates = await compare({
    title: `@Durable with one option: ${inFigures(JOBS)} jobs, or half of that from debounce on`,
    unit: 'jobs/s',
    contenders,
    ...ROUNDS,
  });
  for (const name of chosen) {
    target(`${name} to plain`, rates[name]! / rates.plain!, { atLeast: SHARES[name] });
  }
}
