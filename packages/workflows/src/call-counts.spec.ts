import { expect, it } from '@jest/globals';
import { CallCounts } from './call-counts.js';
import { hashOf } from './operations.js';

it('counts each call, also across the growth of its table', () => {
  const counts = new CallCounts();
  const hashes = [
    '0'.repeat(24),
    ...Array.from({ length: 1_000 }, (_, call) => hashOf(`${call}`, 24)),
  ];
  for (const round of [1, 2, 3]) {
    expect(new Set(hashes.map((hash) => counts.add(hash)))).toEqual(new Set([round]));
  }
});
