// One of the workers of processes.ts. It says when it has booted, and then how many jobs it has run.
import { once } from 'node:events';
import { IN_PROCESSES } from './processes.js';
import { WORKLOADS, type WorkloadName } from './workloads.js';

const [name, workload, url] = process.argv.slice(2) as [
  keyof typeof IN_PROCESSES,
  WorkloadName,
  string,
];
process.once('disconnect', () => process.exit());

let count = 0;
let held: Promise<unknown> | undefined = once(process, 'message');
const contender = await IN_PROCESSES[name](url, WORKLOADS[workload]);
await contender.work(() => (held ? held.then(() => void count++) : void count++));
process.send!('booted');
await held;
held = undefined;

setInterval(() => {
  if (count > 0) process.send!(count);
  count = 0;
}, 10);
