import { afterEach } from '@jest/globals';
import pg from 'pg';
import { createDatabase, proxyTo } from '@nestjs-async/test-support';
import type { OrderJob } from '../src/orders/orders.dto.js';
import { NO_SERVICES, startServer, type ServerProcess } from '../src/server-process.js';
import { TestGateway } from './test-gateway.js';

const cleanUps: (() => unknown)[] = [];

afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

export function afterTest(cleanUp: () => unknown) {
  cleanUps.push(cleanUp);
}

export function launch(environment: NodeJS.ProcessEnv) {
  const defaults = { ...NO_SERVICES, WORK_MILLIS: '0', DATABASE_POOL_SIZE: '4' };
  const server = startServer({ ...defaults, ...environment });
  afterTest(() => server.stop('SIGKILL'));
  return server;
}

export async function placeOrder(server: ServerProcess, query = '', headers = {}) {
  const response = await fetch(`${await server.url}/orders${query}`, {
    method: 'POST',
    headers: { 'content-type': 'application/json', ...headers },
    body: JSON.stringify({ customer: 'c-1', item: 'tea', quantity: 1 }),
  });
  return { status: response.status, ...((await response.json()) as { id: number }) };
}

/** The order's job of one method, as `GET /orders/:id/jobs` shows it. */
export async function jobOf(server: ServerProcess, orderId: number, name: string) {
  const response = await fetch(`${await server.url}/orders/${orderId}/jobs`);
  return ((await response.json()) as OrderJob[]).find((job) => job.name === name);
}

export function logLines(server: ServerProcess, message: string) {
  const lines = server.output.filter((line) => line.startsWith('{'));
  return lines.map((line) => JSON.parse(line)).filter(({ msg }) => msg === message);
}

export async function useDatabase() {
  const { url, drop } = await createDatabase();
  afterTest(drop);
  const client = new pg.Client(url);
  await client.connect();
  afterTest(() => client.end());
  return { url, rows: async (text: string) => (await client.query(text)).rows };
}

export async function useGateway() {
  const gateway = new TestGateway();
  afterTest(() => gateway.close());
  return { gateway, gatewayUrls: await gateway.start() };
}

/** Stands between the application and a test service, so that the test can cut the line. */
export async function useProxy(serviceUrl: string) {
  const proxy = await proxyTo(serviceUrl);
  afterTest(() => proxy.close());
  return proxy;
}
