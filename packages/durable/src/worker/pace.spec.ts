import { expect, it } from '@jest/globals';
import { Pace } from './pace.js';

const SLOTS = 16;

function run(pace: Pace, jobs: number, duration: number, bytes = 100) {
  for (let job = 0; job < jobs; job++) pace.note(duration, bytes);
  return pace;
}

it('claims 100 ms of quick jobs ahead, and no slow job', () => {
  expect(run(new Pace(), 5_000, 4).aheadOf(SLOTS)).toBe(400);
  expect(run(new Pace(), 5_000, 60).aheadOf(SLOTS)).toBe(0);
});

it('claims less ahead while the jobs cannot wait as long', () => {
  const pace = run(new Pace(), 5_000, 4);
  pace.noteClaim(400, 5, 50);
  expect(pace.aheadOf(SLOTS)).toBe(100);
});

it('lets a few quick jobs pull in only a few more', () => {
  expect(run(new Pace(), 40, 0.1).aheadOf(SLOTS)).toBe(8);
});

it('goes on claiming in bulk after a stall has delayed every slot and one claim', () => {
  const pace = run(run(new Pace(), 5_000, 0.1), SLOTS, 150);
  pace.noteClaim(SLOTS, 150);
  expect(pace.aheadOf(SLOTS)).toBeGreaterThan(500);
});

it('claims nothing ahead once jobs have become slow, or have had to be handed back', () => {
  expect(run(run(new Pace(), 5_000, 0.1), SLOTS, 5_000).aheadOf(SLOTS)).toBe(0);
  const pace = run(new Pace(), 5_000, 0.1);
  pace.reset();
  expect(run(pace, 100, 300).aheadOf(SLOTS)).toBe(0);
});

it('claims only what a slow engine can return in time', () => {
  const pace = run(new Pace(), 5_000, 0.1);
  for (let claim = 0; claim < 5; claim++) pace.noteClaim(pace.aheadOf(SLOTS), pace.aheadOf(SLOTS));
  expect(pace.aheadOf(SLOTS)).toBe(100);
});

it('holds at most 16 MB of arguments', () => {
  expect(run(run(new Pace(), 5_000, 0.1), 200, 0.1, 2 ** 20).aheadOf(SLOTS)).toBe(16);
});
