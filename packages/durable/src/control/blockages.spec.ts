import { expect, it } from '@jest/globals';
import { findDeadlocked } from './blockages.js';

const worker = (queues: string[], ...blocked) => ({ queues, methods: { run: '' }, blocked });
const start = (queue: string, ...keys: string[]) => ({ queue, name: 'run', keys });
const slots = (held: string, ...needs) => ({ type: 'slots', held, needs });
const place = (held: string, places: number, ...needs) => ({ type: 'key', held, places, needs });
const job = (held: string, ...needs) => ({ type: 'job', held, needs });
const full = () => worker(['q'], slots('q', start('q')));

it.each([
  ['a queue that awaits itself', [full()], ['q']],
  ['no queue that has another worker', [full(), worker(['q'])], []],
  [
    'a queue whose other worker lacks the method',
    [full(), { ...worker(['q']), methods: {} }],
    ['q'],
  ],
  [
    'no queue that its other worker has paused for itself',
    [full(), { ...worker([]), declared: { queues: [{ name: 'q' }] } }],
    [],
  ],
  ['no queue that awaits a method which no worker has', [{ ...full(), methods: {} }], []],
  [
    'no queue that also awaits a free one',
    [worker(['q', 'r'], slots('q', start('q'), start('r')))],
    [],
  ],
  ['no queue that awaits a job which runs', [worker(['q'], slots('q', { id: 'q' }))], []],
  ['an order key whose holder awaits it', [worker(['q'], place('k', 1, start('q', 'k')))], ['k']],
  ['no limit that has a place left', [worker(['q'], place('k', 2, start('q', 'k')))], []],
  [
    'a limit whose places are held in two workers',
    [1, 2].map(() => worker(['q'], place('k', 2, start('q', 'k')))),
    ['k', 'k'],
  ],
  [
    'a queue and a key that await each other',
    [worker(['q'], slots('q', start('r', 'k'))), worker(['r'], place('k', 1, start('q')))],
    ['k', 'q'],
  ],
  [
    'nothing in a chain whose end can move',
    [worker(['q'], place('a', 1, start('q', 'b')), place('b', 1, start('q', 'c')))],
    [],
  ],
  [
    'two jobs that await each other, and not a third that awaits them',
    [
      worker(['q'], job('a', { id: 'b' }), job('c', { id: 'a' })),
      worker(['q'], job('b', { id: 'a' })),
    ],
    ['a', 'b'],
  ],
  [
    'a key whose holder awaits a job that awaits the key',
    [worker(['q'], place('k', 1, { id: 'b' }), job('b', start('q', 'k')))],
    ['b', 'k'],
  ],
  [
    'no queue that only awaits a deadlocked one',
    [full(), worker(['r'], slots('r', start('q')))],
    ['q'],
  ],
])('finds %s', (_, workers, deadlocked) => {
  const found = findDeadlocked(workers as never).map(({ held }) => held);
  expect(found.sort()).toEqual(deadlocked);
});
