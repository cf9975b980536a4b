import { largeStore } from './large-store.js';
import { ordered } from './ordered.js';
import { pickup } from './pickup.js';
import { storing } from './storing.js';
import { throughput } from './throughput.js';

const parts = { throughput, pickup, storing, ordered, 'large-store': largeStore };
const asked = process.env.BENCH_DURABLE_PARTS?.split(',');

for (const [name, part] of Object.entries(parts)) if (!asked || asked.includes(name)) await part();
