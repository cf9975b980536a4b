import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, it } from '@jest/globals';
import { eventually } from '@nestjs-async/test-support';
import { afterTest, launch, placeOrder, useGateway } from './processes.js';

it('keeps a second process out of its PGlite, and takes up its work after kill -9', async () => {
  const DATA_DIR = await mkdtemp(join(tmpdir(), 'orders-api-'));
  afterTest(() => rm(DATA_DIR, { recursive: true }));
  const { gateway, gatewayUrls } = await useGateway();
  const environment = { DATA_DIR, ...gatewayUrls };

  const first = launch(environment);
  await first.url;
  await expect(launch(environment).url).rejects.toThrow('Another process is using the database');

  gateway.answer = () => new Promise(() => {});
  const { id } = await placeOrder(first);
  await eventually(() => expect(gateway.payments).toHaveLength(1));
  await first.stop('SIGKILL');

  gateway.answer = () => 200;
  const url = await launch(environment).url;
  await eventually(async () => {
    const order = await (await fetch(`${url}/orders/${id}`)).json();
    expect(order).toMatchObject({ chargedAt: expect.any(String) });
  });
  expect(gateway.payments).toEqual([gateway.payments[0], gateway.payments[0]]);
}, 180_000);
