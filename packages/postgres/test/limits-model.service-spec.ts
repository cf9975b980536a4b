import { expect, it } from '@jest/globals';
import {
  attemptOf,
  METHOD,
  MINUTE,
  useStore,
} from '@nestjs-async/test-support/engine-contract/store';
import fc from 'fast-check';
import { usePostgresEngine } from './store.js';

const PLACES = 2;
/** One start in ten minutes. */
const RATE = { name: 'provider', max: 6, per: 60 * MINUTE, hasKey: true };

const database = usePostgresEngine();
const store = useStore(database.subject);

const someKey = fc.option(fc.constantFrom('a', 'b'), { nil: undefined });
const step = fc.oneof(
  {
    weight: 4,
    arbitrary: fc.record({
      add: fc.record({
        order: someKey,
        tenant: someKey,
        provider: someKey,
        priority: fc.nat(1),
        delay: fc.constantFrom(0, 0, 0, 15 * MINUTE),
      }),
    }),
  },
  { weight: 3, arbitrary: fc.record({ start: fc.integer({ min: 1, max: 4 }) }) },
  {
    weight: 3,
    arbitrary: fc.record({
      end: fc.nat(),
      as: fc.constantFrom('completed', 'retry', 'snooze', 'dead', 'requeue', 'crash'),
    }),
  },
  { weight: 1, arbitrary: fc.record({ cancel: fc.nat() }) },
  { weight: 1, arbitrary: fc.record({ wait: fc.constantFrom(4 * MINUTE, 11 * MINUTE) }) },
);

/** What is known from outside the engine, and the rules that each start must keep. */
class Model {
  jobs = [];
  running = [];
  now = 0;
  lastStarts = new Map();

  constructor(readonly process) {}

  async add({ order, tenant, provider, ...fields }) {
    const keys = {
      order,
      concurrency: tenant && `tenant:${tenant}`,
      rate: provider && `provider:${provider}`,
    };
    const [id] = await this.process.add({ ...fields, keys });
    this.jobs.push({ id, order, tenant, provider, isFinished: false });
  }

  async start(limit) {
    const claims = await this.process.claim(limit, 'mail', limit);
    for (const claim of claims) this.#noteStart(claim);
    return claims.length;
  }

  async end(index, type) {
    if (type === 'crash') {
      this.running = [];
      return this.process.evict(this.process);
    }
    const [run] = this.running.splice(index % (this.running.length || 1), 1);
    if (!run) return;
    const attempt = attemptOf(run.claim, type === 'snooze' ? 'postponed' : 'failed');
    await this.process.settle(run.claim, { type, delay: 5 * MINUTE }, { attempt });
    run.job.isFinished ||= type === 'completed' || type === 'dead';
  }

  async cancel(index) {
    const job = this.jobs[index % (this.jobs.length || 1)];
    if (!job) return;
    expect(await this.process.engine.controls.cancel([job.id])).toBe(job.isFinished ? 0 : 1);
    job.isFinished = true;
  }

  async wait(duration) {
    for (let left = duration; left > 0;) {
      await this.process.engine.worker.catchUp();
      left -= await this.process.engine.testing.fastForward(left);
    }
    this.now += duration;
  }

  #noteStart(claim) {
    const job = this.jobs.find(({ id }) => id === claim.id);
    const alike = (field) =>
      this.running.filter((run) => job[field] && run.job[field] === job[field]);
    expect(job.isFinished).toBe(false);
    expect(alike('order')).toEqual([]);
    if (job.order)
      expect(this.jobs.find((each) => each.order === job.order && !each.isFinished)).toBe(job);
    expect(alike('tenant').length).toBeLessThan(PLACES);
    if (job.provider) {
      // A twentieth of the period is the allowance, and real time passes too.
      const earliest = (this.lastStarts.get(job.provider) ?? -Infinity) + 7 * MINUTE - 30_000;
      expect(this.now).toBeGreaterThanOrEqual(earliest);
      this.lastStarts.set(job.provider, this.now);
    }
    this.running.push({ job, claim });
  }
}

it('breaks no order, passes no limit and strands no job under calls, failures, cancels and crashes', async () => {
  const { main } = store;
  const concurrencyLimit = { name: 'tenant', max: PLACES, hasKey: true };
  await main.declare({
    methods: [{ ...METHOD, hasOrderKey: true, concurrencyLimit, rateLimit: RATE }],
  });

  const property = fc.asyncProperty(
    fc.array(step, { minLength: 40, maxLength: 60 }),
    async (steps: Record<string, never>[]) => {
      await main.engine.testing.clear();
      const model = new Model(main);
      for (const { as, ...command } of steps) {
        const [[name, value]] = Object.entries(command);
        await model[name](value, as);
      }
      for (let round = 0; model.jobs.some(({ isFinished }) => !isFinished); round++) {
        expect(round).toBeLessThan(200);
        while (model.running.length > 0) await model.end(0, 'completed');
        if ((await model.start(10)) === 0) await model.wait(10 * MINUTE);
      }
      while (model.running.length > 0) await model.end(0, 'completed');
      await model.wait(60 * MINUTE);
      expect(await model.start(10)).toBe(0);
      expect(await leftovers()).toEqual([]);
    },
  );
  await fc.assert(property, { seed: 17, numRuns: 12, endOnFailure: true });
}, 180_000);

/** Keys that are finished leave no rows. */
async function leftovers() {
  await database.rows('SELECT nestjs_async.durable_tidy()');
  const tables = ['jobs', 'groups', 'gates', 'rates'];
  return database.rows(
    tables.map((table) => `SELECT '${table}' FROM nestjs_async.durable_${table}`).join(' UNION '),
  );
}
