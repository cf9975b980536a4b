import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { PGlite } from '@electric-sql/pglite';
import { afterAll, afterEach, expect, it, jest } from '@jest/globals';
import { latch, until } from '@nestjs-async/test-support';
import { trackTransaction, currentTransaction } from 'nestjs-async/transactions';
import { isControl, type NewJob } from 'nestjs-async/internal/engine';
import { postgresOutbox } from './postgres-outbox.js';
import { Relay } from './relay.js';

const pglite = await PGlite.create();
const table = await postgresOutbox(pglite).open('nestjs_async');
const relays: Relay[] = [];

afterEach(async () => {
  for (const relay of relays.splice(0)) await relay.stop();
  await table.clear();
});
afterAll(() => table.close().then(() => pglite.close()));

const OUTAGE = new Error('The engine is down.');
const FULL = Object.assign(new Error('The engine is full.'), { isStoreFull: true });

const commit = (...names: string[]) =>
  trackTransaction(
    (run) => pglite.transaction(run),
    () =>
      table.write(
        currentTransaction()!,
        names.map((name) => ({ id: randomUUID(), queue: 'mail', name, call: {} }) as NewJob),
      ),
  );

function relayTo(accept: (names: string[]) => unknown = () => {}) {
  const seen = { delivered: [] as string[], stuck: [] as string[], trouble: [] as unknown[] };
  const relay = new Relay(table, {
    async deliver(commands) {
      const names = commands.map((each) => (isControl(each) ? each.control : each.name));
      await accept(names);
      seen.delivered.push(...names);
    },
    isOutage: (error) => error === OUTAGE || error === FULL,
    onStuck: ({ command }, error) =>
      seen.stuck.push(`${(command as NewJob)?.name ?? 'unknown'}: ${(error as Error).message}`),
    onTrouble: (error) => seen.trouble.push(error),
  });
  relays.push(relay);
  return { relay, ...seen };
}

it('sets a refused row aside, reports it once, and delivers it when it can', async () => {
  const names = Array.from({ length: 100 }, (_, index) => `job ${index}`);
  await commit(...names);
  let refusals = 0;
  const { relay, delivered, stuck } = relayTo((batch) => {
    if (!batch.includes('job 37') || refusals === 2) return;
    if (batch.length === 1) refusals++;
    throw new Error('refused');
  });

  await relay.flush();
  expect(delivered).toEqual(names.filter((name) => name !== 'job 37'));
  expect(await table.backlog()).toBe(1);

  relay.startPolling();
  await until(() => delivered.includes('job 37'));
  expect(stuck).toEqual(['job 37: refused']);
});

it('lets an operator, and no new job of their keys, pass the rows that a full engine refuses', async () => {
  await commit('waiting');
  let failure = FULL as Error;
  const { relay } = relayTo(() => Promise.reject(failure));
  expect(await relay.catchUp()).toBe(false);
  await expect(relay.catchUp(['waiting'], { addsJobs: true })).rejects.toBe(FULL);
  expect(await relay.catchUp(['other'], { addsJobs: true })).toBe(false);

  failure = OUTAGE;
  await expect(relay.catchUp()).rejects.toBe(OUTAGE);
  expect(await table.backlog()).toBe(1);
});

it('lets work pass a backlog that is about other jobs, and no other', async () => {
  const [isDelivering, mayEnd] = [latch(), latch()];
  const { relay, delivered } = relayTo(() => (isDelivering.open(), mayEnd.opened));
  await commit('bulk');
  const concerned = relay.catchUp(['bulk']).then(() => [...delivered]);
  await isDelivering.opened;
  expect(await relay.catchUp(['other'])).toBe(true);
  mayEnd.open();
  expect(await concerned).toEqual(['bulk']);
});

it('reports a row that holds no job, and goes on', async () => {
  await pglite.exec(`INSERT INTO nestjs_async.outbox (job) VALUES ('{'), ('null')`);
  await commit('good');
  const { relay, delivered, stuck } = relayTo();
  await relay.flush();
  expect(delivered).toEqual(['good']);
  expect(stuck).toEqual(Array(2).fill('unknown: The row does not hold a job.'));
});

it('keeps rows through an outage, which costs one try however many commit', async () => {
  let isDown = true;
  const { relay, delivered, stuck, trouble } = relayTo(() => isDown && Promise.reject(OUTAGE));
  await commit('a', 'b', 'c');
  await expect(relay.flush()).rejects.toBe(OUTAGE);
  relay.wake();
  await until(() => trouble.length > 0);
  const tries = jest.spyOn(table, 'take');
  relay.wake();
  await new Promise((resolve) => setImmediate(resolve));
  expect(tries).not.toHaveBeenCalled();
  tries.mockRestore();

  isDown = false;
  await until(() => delivered.length === 3);
  expect({ delivered, stuck }).toEqual({ delivered: ['a', 'b', 'c'], stuck: [] });
});

it('ends a flush though the table is never empty', async () => {
  await commit('first');
  const { relay, delivered } = relayTo(async () => {
    await new Promise((resolve) => setTimeout(resolve, 5));
    await commit('another');
  });
  await relay.flush();
  expect(delivered[0]).toBe('first');
});

it('gives a flush during a pass the rows that were committed meanwhile', async () => {
  const [isDelivering, mayEnd] = [latch(), latch()];
  const { relay, delivered } = relayTo(() => (isDelivering.open(), mayEnd.opened));
  await commit('early');
  relay.wake();
  await isDelivering.opened;
  await commit('late');
  const flushed = relay.flush();
  mayEnd.open();
  await flushed;
  expect(delivered).toEqual(['early', 'late']);
});

it('delivers the last commit before it stops', async () => {
  const { relay, delivered } = relayTo();
  await commit('last');
  relay.wake();
  await relay.stop();
  expect(delivered).toEqual(['last']);
});

it('reads a row of format 2, whose parent is the job that made the call', async () => {
  const file = readFileSync(new URL('../../test/outbox-rows-v2.txt', import.meta.url), 'utf8');
  const lines = file.trim().split('\n');
  const [plain, followUp] = [lines[1], lines.at(-1)];
  await pglite.query('INSERT INTO nestjs_async.outbox (job) VALUES ($1), ($2)', [plain, followUp]);
  const { parent, ...keyed } = JSON.parse(followUp);
  let taken: unknown[] = [];
  await table.take(10, (rows) => {
    taken = rows.map(({ command }) => command);
    return Promise.resolve(rows);
  });
  expect(taken).toEqual([
    { ...JSON.parse(plain), setup: '' },
    { ...keyed, setup: 'format 2', caller: parent },
  ]);
});

it('tells its PGlite from a copy', async () => {
  const copy = (await pglite.clone()) as PGlite;
  const writeOn = (database: PGlite) =>
    trackTransaction(
      (run) => database.transaction(run),
      () => table.write(currentTransaction()!, [{ control: 'cancel', ids: [] }]),
    );
  expect([await writeOn(pglite), await writeOn(copy)]).toEqual([true, false]);
  await copy.close();
});
