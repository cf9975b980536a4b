import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { eventually } from '@nestjs-async/test-support';
import { afterTest, useDatabase } from './processes.js';

const SCRIPT = fileURLToPath(new URL('../dist/settle.js', import.meta.url));
const ORDERS = 30_000;
const RESULT = `SELECT count(*)::int, md5(string_agg(settlements::text, '' ORDER BY order_id)) FROM settlements`;

function settle(DATABASE_URL: string) {
  const env = { ...process.env, DATABASE_URL, LEASE: '1s', SETTLEMENT_CHUNK_SIZE: '37' };
  const options = ['--day', '2020-02-29', '--orders', String(ORDERS)];
  let kill!: (signal: NodeJS.Signals) => unknown;
  const output = new Promise<string>((resolve) => {
    const child = execFile(process.execPath, [SCRIPT, ...options], { env }, (_, out, err) =>
      resolve(out + err),
    );
    kill = (signal) => child.kill(signal);
  });
  afterTest(() => kill('SIGKILL'));
  return { kill, output };
}

it('gives the same result when it is killed at random points as when it is not', async () => {
  const [calm, troubled] = await Promise.all([useDatabase(), useDatabase()]);
  expect(await settle(calm.url).output).toContain(`completed, with ${ORDERS} orders`);

  const settled = async () =>
    (await troubled.rows('SELECT count(*)::int FROM settlements'))[0].count;
  const strides = fc.sample(fc.integer({ min: 1, max: 3000 }), { seed: 20_200_229, numRuns: 5 });
  let reached = 0;
  for (const [index, stride] of strides.entries()) {
    const run = settle(troubled.url);
    await eventually(async () => expect(await settled()).toBeGreaterThan(reached + stride));
    const isCtrlC = index === 2;
    run.kill(isCtrlC ? 'SIGINT' : 'SIGKILL');
    expect((await run.output).includes('The job has stopped')).toBe(isCtrlC);
    reached = await settled();
    expect(reached).toBeLessThan(ORDERS);
  }

  const output = await settle(troubled.url).output;
  expect(output).toContain('Resuming after');
  expect(output).toContain(`completed, with ${ORDERS} orders`);
  expect(await troubled.rows(RESULT)).toEqual([{ ...(await calm.rows(RESULT))[0], count: ORDERS }]);
  expect(await settle(troubled.url).output).toContain('is settled already');
}, 240_000);
