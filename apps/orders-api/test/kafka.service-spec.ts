import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { eventually } from '@nestjs-async/test-support';
import { afterTest, jobOf, launch, placeOrder } from './processes.js';
import { useDatabase, useProxy } from './processes.js';

/** librdkafka's mock cluster, which lives inside a kcat for as long as that waits for input. */
async function useMockBroker() {
  // In mock mode, kcat replaces the address that it is given with that of its own cluster.
  const kcat = spawn('kcat', '-b 127.0.0.1:1 -X test.mock.num.brokers=1 -P -t idle'.split(' '));
  afterTest(() => kcat.kill('SIGKILL'));
  await once(kcat, 'spawn');
  for await (const line of createInterface({ input: kcat.stderr })) {
    const address = /replaced with (127\.0\.0\.1:\d+)/.exec(line)?.[1];
    if (address) return { address, signal: (signal: NodeJS.Signals) => kcat.kill(signal) };
  }
  throw new Error('kcat ended without starting its mock cluster.');
}

async function messagesOf(address: string) {
  const options = ['-b', address, '-C', '-t', 'order.placed', '-e', '-q', '-f', '[%k,%s]\n'];
  const { stdout } = await promisify(execFile)('kcat', options, { timeout: 20_000 });
  return stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

it('publishes the committed orders with their key and id, and retries through outages', async () => {
  const [database, broker] = await Promise.all([useDatabase(), useMockBroker()]);
  const bootstrap = await useProxy(`kafka://${broker.address}`);
  bootstrap.cut();
  const server = launch({ DATABASE_URL: database.url, KAFKA_BROKERS: new URL(bootstrap.url).host });
  const untilJob = (orderId: number, expected: Record<string, unknown>) =>
    eventually(async () =>
      expect(await jobOf(server, orderId, 'KafkaPublisher.publish')).toMatchObject(expected),
    );

  // The broker is unreachable from the start.
  const { id: early } = await placeOrder(server);
  await untilJob(early, { error: expect.any(String) });
  bootstrap.mend();
  await untilJob(early, { state: 'completed' });
  expect(await placeOrder(server, '?rollback=true')).toMatchObject({ status: 409 });

  // It stops answering on an open connection.
  broker.signal('SIGSTOP');
  const { id: late } = await placeOrder(server);
  await untilJob(late, { error: expect.any(String) });
  broker.signal('SIGCONT');
  await untilJob(late, { state: 'completed' });

  // The attempt that timed out may have arrived as well, and then under the same id.
  const messages = await messagesOf(broker.address);
  const arrived = messages.map(([key, { orderId, eventId }]) => `${key} ${orderId} ${eventId}`);
  const expected = [early, late].map(
    async (id) => `${id} ${id} ${(await jobOf(server, id, 'KafkaPublisher.publish'))!.id}`,
  );
  expect(new Set(arrived)).toEqual(new Set(await Promise.all(expected)));
  await server.stop();
}, 180_000);
