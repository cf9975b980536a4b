import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, it } from '@jest/globals';
import request from 'supertest';
import { eventually } from '@nestjs-async/test-support';
import { afterTest, launch, useGateway } from './processes.js';

it('takes each checkout on from where kill -9 has found it', async () => {
  const DATA_DIR = await mkdtemp(join(tmpdir(), 'orders-api-'));
  afterTest(() => rm(DATA_DIR, { recursive: true }));
  const { gateway, gatewayUrls } = await useGateway();
  const first = launch({ DATA_DIR, ...gatewayUrls });
  let url = await first.url;

  const begin = async () => {
    const order = { customer: 'c-1', item: 'tea', quantity: 1 };
    const response = await request(url).post('/checkouts').set('x-user', 'ann').send(order);
    return response.body.orderId;
  };
  const decide = (id: number, isApproved: boolean) =>
    request(url).post(`/checkouts/${id}/decision`).send({ isApproved });
  const reaches = (id: number, status: string) =>
    eventually(() => request(url).get(`/checkouts/${id}`).expect({ orderId: id, status }));
  const keysOf = (path: string, id: number) =>
    gateway.calls
      .filter((call) => call.path === path && call.orderId === id)
      .map(({ idempotencyKey }) => idempotencyKey);

  const [waiting, refunding] = [await begin(), await begin()];
  await reaches(waiting, 'awaiting-approval');
  await reaches(refunding, 'awaiting-approval');
  gateway.answer = () => 402;
  await reaches(await begin(), 'declined');

  gateway.answer = () => new Promise(() => {});
  const charging = await begin();
  await decide(charging, true).expect(204);
  await decide(refunding, false).expect(204);
  await eventually(() => expect(keysOf('/pay', charging)).toHaveLength(1));
  await eventually(() => expect(keysOf('/refund', refunding)).toHaveLength(1));
  await first.stop('SIGKILL');

  gateway.answer = () => 200;
  url = await launch({ DATA_DIR, ...gatewayUrls }).url;
  await decide(waiting, true).expect(204);
  await reaches(waiting, 'confirmed');
  await reaches(charging, 'confirmed');
  await reaches(refunding, 'refunded');

  // Only the two calls that were cut off are repeated, each under its idempotency key.
  expect(gateway.calls).toHaveLength(7);
  for (const keys of [keysOf('/pay', charging), keysOf('/refund', refunding)]) {
    expect(keys).toEqual([expect.any(String), keys[0]]);
  }
  const { body: order } = await request(url).get(`/orders/${waiting}`);
  expect(order).toMatchObject({ placedBy: 'ann', chargedAt: expect.any(String) });
  await request(url).get(`/orders/${refunding}`).expect(404);
  await decide(999, true).expect(404);
}, 300_000);
