import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

export type Random = () => number;

/** A linear congruential generator: enough to make the choices of a run repeatable. */
export function seededRandom(seed: number): Random {
  let state = seed;
  return () => (state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0) / 2 ** 32;
}

/** Shows where a run is, between the lines of the checks. */
export function say(news: string): void {
  console.log(`${`${Math.round(process.uptime())} s`.padEnd(6)} ${news}`);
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

/**
 * A slow machine only makes this longer.
 *
 * @returns false if the count has reached no new low for `patienceMillis`
 */
export async function fellToZero(
  count: () => number | Promise<number>,
  patienceMillis: number,
): Promise<boolean> {
  let lowest = Infinity;
  let since = performance.now();
  while (performance.now() - since < patienceMillis) {
    const now = await count();
    if (now <= 0) return true;
    if (now < lowest) [lowest, since] = [now, performance.now()];
    await sleep(1_000);
  }
  return false;
}

export async function waitForZero(
  what: string,
  count: () => number | Promise<number>,
): Promise<void> {
  if (!(await fellToZero(count, 90_000))) throw new Error(`No progress is made with ${what}.`);
}

export async function freePort(): Promise<number> {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), 'close');
  return port;
}
