import { fork } from 'node:child_process';
import { once } from 'node:events';
import { compare, target } from '../harness.js';
import { contenders, type Contender } from './contenders.js';
import { measures, type Order } from './measure.js';

const TASKS = 100_000;
const STYLES = ['void', 'await'] as const;
const names = Object.keys(contenders) as Contender[];

function byName<Value>(create: (name: Contender) => Value): Record<Contender, Value> {
  return Object.fromEntries(names.map((name) => [name, create(name)])) as Record<Contender, Value>;
}

function ratioToFastestPeer({ '@Async': ours, ...peers }: Record<Contender, number>): number {
  return ours / Math.min(...Object.values(peers));
}

const calls = byName((name) => contenders[name]());
for (const measure of STYLES) {
  const together = await compare({
    title: `100,000 no-op calls with ${measure} at concurrency 16, in one process`,
    unit: 'µs of CPU a task',
    rounds: 15,
    warmUps: 2,
    contenders: byName((name) => async () => measures[measure](await calls[name], TASKS)),
  });
  target('CPU against the fastest peer', ratioToFastestPeer(together), { atMost: 0.8 });
}

// In one process the contenders share a heap, and before Node 24 the cost of each other's storages.
const processes = byName((name) => fork(new URL('contender-process.js', import.meta.url), [name]));
for (const child of Object.values(processes))
  child.on('exit', (code) => code && process.exit(code));

const apart = (name: Contender, order: Order) => async (): Promise<number> => {
  processes[name].send(order);
  return ((await once(processes[name], 'message')) as [number])[0];
};

for (const measure of STYLES) {
  const alone = await compare({
    title: `The same with ${measure}, each in a process of its own`,
    unit: 'µs of CPU a task',
    rounds: 15,
    warmUps: 2,
    contenders: byName((name) => apart(name, { measure, count: TASKS })),
  });
  target('CPU against the fastest peer', ratioToFastestPeer(alone), { atMost: 0.8 });
}

const heap = await compare({
  title: 'Heap while 100,000 calls are queued',
  unit: 'bytes a task',
  rounds: 3,
  contenders: byName((name) => apart(name, { measure: 'heap', count: TASKS })),
});
target('Heap for a queued task', heap['@Async'], { atMost: 1_000 }, ' bytes');

const scale = await compare({
  title: '@Async by the size of the backlog',
  unit: 'µs of CPU a task',
  rounds: 5,
  contenders: {
    '100,000': apart('@Async', { measure: 'await', count: TASKS }),
    '1,000,000': apart('@Async', { measure: 'await', count: 10 * TASKS }),
  },
});
target('Cost at a million', scale['1,000,000'] / scale['100,000'], { atMost: 1.2 });

for (const child of Object.values(processes)) child.disconnect();
