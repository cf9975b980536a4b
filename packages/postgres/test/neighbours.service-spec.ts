import { describe, expect, it } from '@jest/globals';
import { until } from '@nestjs-async/test-support';
import { idsOf, METHOD, newJob, useStore } from '@nestjs-async/test-support/engine-contract/store';
import type { Command } from 'nestjs-async/internal/engine';
import { usePostgresEngine } from './store.js';

// What other transactions, and the database's own fate, may and may not do to the engine's work.

const database = usePostgresEngine();
const store = useStore(database.subject);

/** Commits the commands, as a process does that is killed before it relays them. */
async function commit(commands: Command[], onCommit = (_relay: () => void) => {}) {
  const client = await database.connect();
  let relay;
  const transaction = {
    sql: client,
    outermost: {},
    afterCompletion: (callback) => (relay = callback),
  };
  const { engine } = await store.join({ watches: false });
  const written = await engine.writer.transactional
    .write(transaction as never, commands)
    .finally(() => client.release());
  expect(written).toBe(true);
  onCommit(() => relay('committed'));
}

async function isWaitingForLock() {
  const waits = `SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`;
  return (await database.rows(waits)).length > 0;
}

describe('while the rows of a large transaction are being relayed', () => {
  /** Stands for a relay that is in the middle of them. */
  async function duringRelay(work: (stuck: string[]) => Promise<void>) {
    await store.main.engine.worker.unwatch();
    const jobs = Array.from({ length: 50 }, (_, n) => newJob({ keys: { order: `bulk ${n}` } }));
    await commit(jobs);
    const relay = await database.connect();
    await relay.query('BEGIN; SELECT FROM nestjs_async.durable_inbox FOR UPDATE');
    await work(idsOf(jobs)).finally(() => relay.query('ROLLBACK').finally(() => relay.release()));
  }
  const inboxSize = async () => (await store.main.engine.ping()).backlog;

  it('a look-up, a keyed call and a cancel do not wait for them', () =>
    duringRelay(async () => {
      const [id] = await store.main.add({ keys: { dedupe: 'other' }, tags: ['mine'] });
      expect(await store.main.stateOf(id)).toBe('waiting');
      expect(await store.main.engine.reader.count({ states: ['waiting'], tag: 'mine' })).toBe(1);
      expect(await store.main.engine.controls.cancel([id])).toBe(1);
      expect(await inboxSize()).toBe(50);
    }));

  it("another transaction's jobs do not wait for them", () =>
    duringRelay(async () => {
      const [plain, keyed] = [newJob(), newJob({ keys: { order: 'other' } })];
      await commit([plain, keyed], (relay) => relay());
      await until(async () => (await inboxSize()) === 50);
      expect(await store.main.statesOf([plain.id, keyed.id])).toEqual(['waiting', 'waiting']);
    }));

  it('a filter that none of them can match does not wait for them', () =>
    duringRelay(async () => {
      const { reader } = store.main.engine;
      await store.main.add({ queue: 'other', name: 'Other.run' });
      const states = ['waiting'] as const;
      const filters = [
        { states, queue: 'other' },
        { states, name: 'Other.run' },
        { states, parent: 'none' },
      ];
      expect(await Promise.all(filters.map((filter) => reader.count(filter)))).toEqual([1, 1, 0]);
      expect((await reader.list({ states: ['running', 'dead'] }, { limit: 9 })).items).toEqual([]);
      expect(await inboxSize()).toBe(50);
    }));

  it.each([true, false])(
    "another transaction's control does not wait for them. Its process lives: %s",
    (lives) =>
      duringRelay(async () => {
        const [old] = await store.main.add({ keys: { dedupe: 'reminder' } });
        const [before, after] = [newJob(), newJob({ keys: { dedupe: 'reminder' } })];
        const cancel = { control: 'cancel', ids: [old, before.id] } as const;
        await commit([before, cancel, after], (relay) => lives && relay());
        expect(await store.main.statesOf([old, before.id, after.id])).toEqual([
          'cancelled',
          'cancelled',
          'waiting',
        ]);
        expect(await inboxSize()).toBe(50);
      }),
  );

  it('a control of one of their jobs does', async () => {
    let id;
    await duringRelay(async (stuck) => {
      id = stuck[7];
      await commit([{ control: 'cancel', ids: [id] }], (relay) => relay());
      await until(isWaitingForLock);
    });
    expect(await store.main.stateOf(id)).toBe('cancelled');
  });

  it('a job with one of their keys does', async () => {
    const later = newJob({ keys: { order: 'bulk 7' } });
    await duringRelay(async () => {
      await commit([later], (relay) => relay());
      await until(isWaitingForLock);
    });
    expect(await store.main.get(later.id)).toMatchObject({ waitingFor: 'order' });
  });
});

it.each([{ queue: 'mail' }, { name: METHOD.name }, { tag: ['a', 'b'] }, {}])(
  'counts a committed job that nobody has relayed, for the filter %j',
  async (filter) => {
    await store.main.engine.worker.unwatch();
    await commit([newJob({ keys: { order: 'a' }, tags: ['a', 'b'] })]);
    expect(await store.main.engine.reader.count({ states: ['waiting'], ...filter })).toBe(1);
  },
);

it('applies a committed cancel only after an earlier call with the key of its job', async () => {
  const { main } = store;
  await main.engine.worker.unwatch();
  const keys = { dedupe: 'reminder' };
  const [id] = await main.add({ keys });
  await commit([newJob({ keys })]);
  await commit([{ control: 'cancel', ids: [id] }], (relay) => relay());
  expect(await main.engine.reader.count({ states: ['waiting'] })).toBe(0);
});

it('cancels a job only after a committed call with its key has been dropped', async () => {
  const { main } = store;
  await main.engine.worker.unwatch();
  const keys = { dedupe: 'reminder' };
  const [id] = await main.add({ keys });
  await commit([newJob({ keys })]);
  await main.engine.controls.cancel([id]);
  expect(await main.engine.reader.count({ states: ['waiting'] })).toBe(0);
});

it("claims once a large transaction's cancel is through, and before its jobs are", async () => {
  const { main } = store;
  const [cancelled, other] = await main.add({}, {});
  const bulk = Array.from({ length: 1_100 }, () => newJob({ queue: 'other' }));
  await main.engine.worker.unwatch();
  await commit([{ control: 'cancel', ids: [cancelled] }, ...bulk]);
  const relay = await database.connect();
  await relay.query(
    'BEGIN; SELECT FROM nestjs_async.durable_inbox ORDER BY seq DESC LIMIT 1 FOR UPDATE',
  );
  try {
    await main.engine.worker.watch(main.watcher);
    const request = { queue: 'mail', token: 1, limit: 5, freeSlots: 5 };
    expect(idsOf(await main.engine.worker.claim(request))).toEqual([other]);
  } finally {
    await relay.query('ROLLBACK').finally(() => relay.release());
  }
});

it("frees a duplicate's id when its job is deleted during that call", async () => {
  const { main } = store;
  const [id] = await main.add({ keys: { dedupe: 'k' } });
  const call = await database.connect();
  await call.query('BEGIN');
  const duplicate = { id: 'mine', is_chosen_id: true, dedupe_key: 'k' };
  await call.query('SELECT nestjs_async.durable_add($1, NULL)', [JSON.stringify([duplicate])]);
  const deleted = main.engine.controls.delete([id]);
  await until(isWaitingForLock).finally(() => call.query('COMMIT').finally(() => call.release()));
  await deleted;
  expect(await main.add({ id: 'mine', isChosenId: true })).toEqual(['mine']);
});

it('starts no job whose cancel has committed, although nobody has relayed that', async () => {
  const { main } = store;
  const [cancelled, other] = await main.add({}, {});
  await commit([{ control: 'cancel', ids: [cancelled] }]);
  const claims = await main.engine.worker.claim({
    queue: 'mail',
    token: 1,
    limit: 5,
    freeSlots: 5,
  });
  expect(idsOf(claims)).toEqual([other]);
});

it('works on when the database is restored to before this process had booted', async () => {
  const { main } = store;
  const concurrencyLimit = { name: 'tenant', max: 1, hasKey: true };
  await main.declare({ methods: [{ ...METHOD, concurrencyLimit }] });
  const keys = { concurrency: 'tenant:a', order: 'a' };
  await main.add({ keys });
  await main.start();

  const tables = await database.rows(
    `SELECT tablename FROM pg_tables WHERE tablename ^@ 'durable_'`,
  );
  await database.rows(
    `TRUNCATE ${tables.map(({ tablename }) => `nestjs_async.${tablename}`)} RESTART IDENTITY`,
  );
  const ids = await main.add({ keys }, { keys: { concurrency: 'tenant:a' } }, {});
  expect(idsOf(await main.claim()).sort()).toEqual([ids[0], ids[2]].sort());
});

it('gives a place that comes free in the middle of a claim to the most urgent job', async () => {
  const { main } = store;
  const concurrencyLimit = { name: 'tenant', max: 1, hasKey: true };
  await main.declare({ methods: [{ ...METHOD, concurrencyLimit }] });
  const keys = { concurrency: 'tenant:a' };
  await main.add({ keys });
  const running = await main.start();
  await main.add({ keys, priority: -10 });

  // This holds the claim up while it takes in the news of that job.
  const blocker = await database.connect();
  await blocker.query('BEGIN; SELECT FROM nestjs_async.durable_limit_events FOR UPDATE');
  const other = await store.join();
  const claiming = other.claim();
  await until(isWaitingForLock);
  const [urgent] = await main.add({ keys, priority: 10 });
  await main.complete(running);
  await blocker.query('ROLLBACK').finally(() => blocker.release());

  expect(idsOf([...(await claiming), ...(await other.claim())])).toEqual([urgent]);
});
