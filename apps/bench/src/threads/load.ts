// The HTTP client, as a piscina worker: on the server's event loop it would stall along with it.

import { Agent, get } from 'node:http';
import { setTimeout } from 'node:timers/promises';

export interface Load {
  readonly port: number;
  readonly requests: number;
  readonly everyMillis: number;
}

const agent = new Agent({ keepAlive: true, maxSockets: 64 });

function latencyOf(port: number): Promise<number> {
  const start = performance.now();
  return new Promise((resolve, reject) => {
    get({ host: '127.0.0.1', port, path: '/ping', agent }, (response) => {
      if (response.statusCode !== 200) reject(new Error(`The route said ${response.statusCode}.`));
      response.resume().on('end', () => resolve(performance.now() - start));
    }).on('error', reject);
  });
}

/** Sends on a timetable, whatever has been answered, so a stall shows in every request it hits. */
export default async function load({ port, requests, everyMillis }: Load): Promise<number[]> {
  const start = performance.now();
  const latencies: Promise<number>[] = [];
  for (let sent = 0; sent < requests; sent++) {
    await setTimeout(Math.max(start + sent * everyMillis - performance.now(), 0));
    latencies.push(latencyOf(port));
  }
  return Promise.all(latencies);
}
