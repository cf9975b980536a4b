import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, beforeEach, expect, it } from '@jest/globals';
import type { LockChange, LockConnection, LockStore } from 'nestjs-async/scheduling';
import { until } from '@nestjs-async/test-support';

const LONG = 600_000;
const TICK = Date.parse('2030-01-01T03:00:00.123Z');
const TOKEN = 1_900_000_000_001;

/** What every store must do. Call it in a `describe`. */
export function lockStoreContract(createStore: (prefix?: string) => LockStore) {
  let a: LockConnection;
  let b: LockConnection;
  let job: string;
  const acquire = (node: LockConnection, change: Partial<LockChange> = {}) =>
    node.acquire(job, { expectedToken: 0, token: TOKEN, tick: TICK, lease: LONG, ...change });
  const succeed = (node: LockConnection) =>
    acquire(node, { expectedToken: TOKEN, token: TOKEN + 1 });
  const leaseLeft = () => a.read(job).then(({ leaseEnd, now }) => leaseEnd - now);

  beforeAll(async () => {
    [a, b] = await Promise.all([createStore().open(), createStore().open()]);
  });
  afterAll(() => Promise.all([a.close?.(), b.close?.()]));
  beforeEach(() => void (job = `정산 '"; $1 {${randomUUID()}}`));

  it('reads an unknown job as zeros, with its clock', async () => {
    const state = await a.read(job);
    expect(state).toMatchObject({ token: 0, tick: 0, leaseEnd: 0 });
    expect(Math.abs(state.now - Date.now())).toBeLessThan(60_000);
  });

  it('stores a claim exactly', async () => {
    expect(await acquire(a)).toBe(true);
    expect(await b.read(job)).toMatchObject({ token: TOKEN, tick: TICK });
    expect(await leaseLeft()).toBeGreaterThan(LONG - 60_000);
    expect(await leaseLeft()).toBeLessThanOrEqual(LONG);
  });

  it('lets one of many racers win, for a new job and for a known one', async () => {
    for (const change of [{}, { expectedToken: TOKEN, token: TOKEN + 1 }]) {
      const racers = [a, b, a, b, a, b].map((node) => acquire(node, { ...change, lease: 0 }));
      expect((await Promise.all(racers)).filter(Boolean)).toHaveLength(1);
    }
  });

  it('refuses a held lock until it is released', async () => {
    await acquire(a);
    expect(await succeed(b)).toBe(false);
    expect(await a.extend(job, TOKEN, 0)).toBe(true);
    expect(await succeed(b)).toBe(true);
  });

  it('renews a lease', async () => {
    await acquire(a);
    expect(await a.extend(job, TOKEN, 3 * LONG)).toBe(true);
    expect(await leaseLeft()).toBeGreaterThan(2 * LONG);
  });

  it("lets a lease lapse, and keeps the old holder off its successor's", async () => {
    await acquire(a, { lease: 30 });
    await until(async () => (await leaseLeft()) <= 0);
    expect(await a.extend(job, TOKEN, LONG)).toBe(false);
    expect(await succeed(b)).toBe(true);
    expect(await a.extend(job, TOKEN, 0)).toBe(false);
    expect(await leaseLeft()).toBeGreaterThan(0);
  });

  it('answers a claim and a release that are sent twice as it did the first time', async () => {
    const mine = { holder: 'mine' };
    expect([await acquire(a, mine), await acquire(a, mine)]).toEqual([true, true]);
    expect(await acquire(b, { holder: 'a rival with the same token' })).toBe(false);
    expect([await a.extend(job, TOKEN, 0), await a.extend(job, TOKEN, 0)]).toEqual([true, true]);
    // A copy that arrives after the run must not take the lock again.
    expect(await acquire(a, mine)).toBe(false);
    expect(await leaseLeft()).toBeLessThanOrEqual(0);
  });

  it('keeps the trigger through a claim that names none', async () => {
    await acquire(a, { trigger: 'cron UTC 0 0 3 * * *', lease: 0 });
    expect(await succeed(b)).toBe(true);
    expect((await a.read(job)).trigger).toBe('cron UTC 0 0 3 * * *');
  });

  it('keeps a pause, apart from the lock', async () => {
    await a.setPaused!(job, true);
    expect(await b.read(job)).toMatchObject({ paused: true, token: 0, tick: 0, leaseEnd: 0 });
    expect(await acquire(b)).toBe(true);
    expect((await b.read(job)).paused).toBe(true);
    await a.setPaused!(job, false);
    expect(await b.read(job)).toMatchObject({ paused: false, token: TOKEN });
    expect(await leaseLeft()).toBeGreaterThan(0);
  });

  it('gives each of many requests its own answer', async () => {
    const jobs = [9, 3, 7, 1, 4, 8].map((n) => ({ name: `${job}${n}`, token: n }));
    const change = { expectedToken: 0, tick: TICK, lease: LONG };
    await b.acquire(jobs[2]!.name, { ...change, token: 99 });
    const expected = [true, true, false, true, true, true];
    const all = (ask) => Promise.all(jobs.map(ask));
    expect(await all(({ name, token }) => a.acquire(name, { ...change, token }))).toEqual(expected);
    expect(await all(({ name, token }) => a.extend(name, token, LONG))).toEqual(expected);
    expect(await all(async ({ name }) => (await a.read(name)).token)).toEqual([9, 3, 99, 1, 4, 8]);
  });

  it('keeps prefixes apart', async () => {
    const other = await createStore('other:').open();
    await acquire(a);
    expect(await acquire(other).finally(() => other.close?.())).toBe(true);
  });
}
