import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';
import { useGateway } from './processes.js';

const SCRIPT = fileURLToPath(new URL('../dist/compare.js', import.meta.url));

it('prints three medians and the target, from orders that really were notified', async () => {
  const { gateway, gatewayUrls } = await useGateway();
  const env = { ...process.env, ...gatewayUrls, WORK_MILLIS: '0' };

  const { stdout } = await promisify(execFile)(process.execPath, [SCRIPT], { env });

  expect(stdout).toMatch(/notify=none +notify=async +notify=sync\nmedian( +[\d.]+ ms){3}\n/);
  expect(stdout).toMatch(/Target: async at most 1.05× none: (met|MISSED)/);
  // Two of the three modes notify, in 3 rounds of warm-up and 21 that are timed.
  expect(gateway.notifications).toHaveLength(2 * 24);
  expect(gateway.payments).toEqual([]);
}, 180_000);
