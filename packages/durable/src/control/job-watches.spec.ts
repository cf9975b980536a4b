import { afterEach, expect, it, jest } from '@jest/globals';
import { JobWatches } from './job-watches.js';

afterEach(() => void jest.useRealTimers());

it('polls a new wait soon, however long another has waited for a far-off job', async () => {
  jest.useFakeTimers();
  const states = { far: 'delayed', near: 'running' };
  // A store whose news are lost, as they are behind a pooler.
  const reader = {
    subscribe: async () => {},
    follow: async () => {},
    get: async (ids) => ids.map((id) => ({ id, state: states[id] })),
  };
  const error = jest.fn();
  const watches = new JobWatches({ reader } as never, async () => true, error);
  const next = jest.fn();
  const ends = [watches.observe('far', { next() {}, error })];
  await jest.advanceTimersByTimeAsync(60_000);

  ends.push(watches.observe('near', { next, error }));
  await jest.advanceTimersByTimeAsync(10);
  states.near = 'completed';
  await jest.advanceTimersByTimeAsync(100);
  for (const end of ends) end();
  expect(next).toHaveBeenLastCalledWith({ id: 'near', state: 'completed' }, true);
  expect(error).not.toHaveBeenCalled();
});
