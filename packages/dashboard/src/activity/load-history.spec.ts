import { describe, expect, it } from '@jest/globals';
import { HISTORY_SECONDS, LoadHistory } from './load-history.js';

function create() {
  const stats = { poolSize: 0, active: 0, queued: 0, completed: 0, failed: 0, rejected: 0 };
  return { stats, history: new LoadHistory({ stats: () => stats }, 10_000) };
}

describe('LoadHistory', () => {
  it('fills the seconds between two events with the load that held', () => {
    const { stats, history } = create();
    history.record(11_500);
    stats.active = 1;
    history.record(14_200, 'completed');
    stats.active = 0;
    expect(history.series('active', 16_000)).toEqual([0, 1, 1, 1, 1, 0, 0]);
    expect(history.series('completed', 16_000)).toEqual([0, 0, 0, 0, 1, 0, 0]);
  });

  it('keeps five minutes, however long it was left alone', () => {
    const { history } = create();
    history.record(10_000, 'failed');
    expect(history.series('failed', 1e13)).toEqual(Array(HISTORY_SECONDS).fill(0));
  });
});
