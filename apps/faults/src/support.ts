import { setTimeout as sleep } from 'node:timers/promises';

export type Random = () => number;

/** A linear congruential generator: enough to make the choices of a run repeatable. */
export function seededRandom(seed: number): Random {
  let state = seed;
  return () => (state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0) / 2 ** 32;
}

/** @returns whether the condition came true in time */
export async function cameTrue(
  condition: () => boolean | Promise<boolean>,
  limitMillis: number,
): Promise<boolean> {
  const deadline = performance.now() + limitMillis;
  while (!(await condition())) {
    if (performance.now() > deadline) return false;
    await sleep(100);
  }
  return true;
}

export async function waitFor(
  what: string,
  condition: () => boolean | Promise<boolean>,
): Promise<void> {
  if (!(await cameTrue(condition, 90_000))) throw new Error(`Gave up waiting for ${what}.`);
}
