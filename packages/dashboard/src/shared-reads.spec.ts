import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import { SharedReads } from './shared-reads.js';

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

/** How often a question is asked while a page polls it each second for ten minutes. */
async function timesAsked(durationOf: (turn: number) => number) {
  const reads = new SharedReads();
  let asked = 0;
  const ask = () => new Promise((resolve) => setTimeout(resolve, durationOf(asked++)));
  for (let second = 0; second < 600; second++) {
    void reads.scan('question', ask);
    await jest.advanceTimersByTimeAsync(1000);
  }
  return asked;
}

it('asks a cheap question every two seconds', async () => {
  expect(await timesAsked(() => 5)).toBe(300);
});

it('spends about a twentieth of the time on an expensive one', async () => {
  expect(await timesAsked(() => 1000)).toBeLessThanOrEqual(33);
});

it('does not slow down after one slow answer', async () => {
  expect(await timesAsked((turn) => (turn === 3 ? 4000 : 5))).toBeGreaterThan(295);
});

it('does not ask again while there is no answer', async () => {
  expect(await timesAsked(() => 1e9)).toBe(1);
});

it('asks again after a failure, and after a change', async () => {
  const reads = new SharedReads();
  await expect(reads.get('key', () => Promise.reject(new Error('down')))).rejects.toThrow('down');
  await jest.advanceTimersByTimeAsync(2000);
  expect(await reads.get('key', async () => 1)).toBe(1);
  expect(await reads.get('key', async () => 2)).toBe(1);
  reads.forget();
  expect(await reads.get('key', async () => 3)).toBe(3);
});
