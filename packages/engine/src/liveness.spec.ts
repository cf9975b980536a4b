import { describe, expect, it } from '@jest/globals';
import { Liveness } from './liveness.js';

const HOUR = 3_600_000;

/** Looks once a second at a worker that has been silent since 0, and gives when it is evicted. */
function evictedAt(signs: object, { from = 0, uptime = HOUR, liveness = new Liveness() } = {}) {
  for (let now = from; now < HOUR; now += 1_000) {
    const others = [{ id: 'w', revision: 1, lease: 10_000, silentFor: now, ...signs }];
    if (liveness.findDead({ others, uptime: uptime + now - from }, now).length > 0) return now;
  }
  return undefined;
}

describe('a silent worker is evicted', () => {
  it.each([
    ['3 s after its connection has closed', { isConnected: false }, 3_000],
    ['after 65 s if it is still connected', { isConnected: true }, 65_000],
    ['after its lease if that is longer', { isConnected: true, lease: 90_000 }, 90_000],
    ['after 65 s even with a short lease', { isConnected: true, lease: 1_000 }, 65_000],
    ['after its lease if the store cannot tell', {}, 10_000],
    ['after 3 s even with a long lease', { isConnected: false, lease: 90_000 }, 3_000],
  ])('%s', (_, signs, expected) => {
    expect(evictedAt(signs)).toBe(expected);
  });

  it('at the first look once its lease is over, and otherwise at the second', () => {
    expect(evictedAt({ isConnected: false }, { from: 10_000 })).toBe(10_000);
    expect(evictedAt({ isConnected: false }, { from: 5_000 })).toBe(6_000);
  });

  it('no sooner than 5 s after the store has started', () => {
    expect(evictedAt({ isConnected: false }, { from: 60_000, uptime: 0 })).toBe(65_000);
  });

  it("no sooner than 5 s after the end of the observer's outage", () => {
    const liveness = new Liveness();
    liveness.noteOutage();
    expect(evictedAt({}, { from: 60_000, liveness })).toBe(65_000);
  });
});

it('gives a worker time to reconnect each time that its connection breaks', () => {
  const liveness = new Liveness();
  const look = (now: number, isConnected: boolean) => {
    const others = [{ id: 'w', revision: 1, lease: 10_000, silentFor: 4_000, isConnected }];
    return liveness.findDead({ others, uptime: HOUR }, now);
  };
  expect([look(0, false), look(1_000, true), look(2_000, false)]).toEqual([[], [], []]);
  // The store checks the silence again, in case the worker has just been heard.
  expect(look(3_000, false)).toEqual([{ id: 'w', silentFor: 3_000 }]);
});
