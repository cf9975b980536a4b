import { expect, it } from '@jest/globals';
import { findStuck } from './blockages.js';

const worker = (queues: string[], ...blocked) => ({ queues, blocked });
const slots = (held: string, ...needs: string[][]) => ({ held, needs });
const place = (held: string, places: number, ...needs: string[][]) => ({ held, places, needs });

it.each([
  ['a queue that awaits itself', [worker(['q'], slots('q', ['q']))], ['q']],
  ['no queue that has another worker', [worker(['q'], slots('q', ['q'])), worker(['q'])], []],
  ['no queue that also awaits a free one', [worker(['q', 'r'], slots('q', ['q'], ['r']))], []],
  ['an order key whose holder awaits it', [worker(['q'], place('k', 1, ['q', 'k']))], ['k']],
  ['no limit that has a place left', [worker(['q'], place('k', 2, ['q', 'k']))], []],
  [
    'a limit whose places are held in two workers',
    [worker(['q'], place('k', 2, ['q', 'k'])), worker(['q'], place('k', 2, ['q', 'k']))],
    ['k'],
  ],
  [
    'a queue and a key that await each other',
    [worker(['q'], slots('q', ['r', 'k'])), worker(['r'], place('k', 1, ['q']))],
    ['k', 'q'],
  ],
  [
    'nothing in a chain whose end can move',
    [worker(['q'], place('a', 1, ['q', 'b']), place('b', 1, ['q', 'c']))],
    [],
  ],
])('finds %s', (_, workers, stuck) => expect([...findStuck(workers)].sort()).toEqual(stuck));
