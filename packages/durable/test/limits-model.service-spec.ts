import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { createDatabase } from '@nestjs-async/test-support';
import { newJob } from '@nestjs-async/test-support/engine-contract/store';
import fc from 'fast-check';
import pg from 'pg';
import { engineOn } from './engine-on.js';

const MINUTE = 60_000;
const PLACES = 2;
/** One start in ten minutes. */
const RATE = { name: 'provider', max: 6, per: 60 * MINUTE, hasKey: true };

let database, observer;
beforeAll(async () => {
  database = await createDatabase();
  observer = new pg.Pool({ connectionString: database.url }).on('error', () => {});
});
afterAll(() => observer.end().then(database.drop));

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
      as: fc.constantFrom('completed', 'retry', 'snooze', 'dead', 'crash'),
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

  constructor(readonly engine) {}

  async add({ order, tenant, provider, ...fields }) {
    const keys = {
      order,
      concurrency: tenant && `tenant:${tenant}`,
      rate: provider && `provider:${provider}`,
    };
    const [id] = await this.engine.add([newJob({ ...fields, keys })]);
    this.jobs.push({ id, order, tenant, provider, isFinished: false });
  }

  async start(limit) {
    await this.engine.catchUp();
    const claims = await this.engine.claim('mail', limit);
    const answers = claims.length > 0 ? await this.engine.start(claims) : [];
    for (const [index, claim] of claims.entries()) {
      if (answers[index]) this.#noteStart(claim);
      else await this.engine.settle([{ claim, outcome: { type: 'requeue' } }]);
    }
    return claims.length;
  }

  async end(index, type) {
    const [run] = this.running.splice(index % (this.running.length || 1), 1);
    if (!run) return;
    if (type !== 'crash') {
      await this.engine.settle([{ claim: run.claim, outcome: { type, delay: 5 * MINUTE } }]);
      run.job.isFinished ||= type === 'completed' || type === 'dead';
      return;
    }
    await observer.query(`UPDATE nestjs_async.job SET heartbeat_on = 'epoch' WHERE id = $1`, [
      run.claim.ticket,
    ]);
  }

  async cancel(index) {
    const job = this.jobs[index % (this.jobs.length || 1)];
    if (!job) return;
    expect(await this.engine.cancel([job.id])).toBe(job.isFinished ? 0 : 1);
    job.isFinished = true;
  }

  async wait(duration) {
    for (let left = duration; left > 0;) {
      await this.engine.catchUp();
      left -= await this.engine.fastForward(left);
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
  const troubles = [];
  const engine = await engineOn(() => database.url).open({
    keepFinished: () => MINUTE,
    onTrouble: (error) => troubles.push(error),
  });
  const concurrencyLimit = { name: 'tenant', max: PLACES, hasKey: true };
  const method = { owner: 'Mail.send', name: 'Mail.send', queue: 'mail', hasOrderKey: true };
  await engine.declare(['mail'], [{ ...method, concurrencyLimit, rateLimit: RATE }]);
  const quiet = () => {};
  await engine.watch({
    queues: () => ['mail'],
    canRun: () => true,
    onJobs: quiet,
    onUnknownJobs: quiet,
    onControls: quiet,
    onCancelled: quiet,
    onSchedulesDue: quiet,
  });

  const property = fc.asyncProperty(
    fc.array(step, { minLength: 40, maxLength: 60 }),
    async (steps: Record<string, never>[]) => {
      await engine.clear();
      const model = new Model(engine);
      for (const { as, ...command } of steps) {
        const [[name, value]] = Object.entries(command);
        await model[name](value, as);
      }
      // A crashed job comes back only once the engine has been up for a few seconds.
      const deadline = Date.now() + 40_000;
      while (model.jobs.some(({ isFinished }) => !isFinished) || (await leftovers()).length > 0) {
        expect(Date.now()).toBeLessThan(deadline);
        while (model.running.length > 0) await model.end(0, 'completed');
        if ((await model.start(10)) === 0) await model.wait(10 * MINUTE);
      }
    },
  );
  await fc
    .assert(property, { seed: 17, numRuns: 12, endOnFailure: true })
    .finally(() => engine.close());
  expect(troubles).toEqual([]);
}, 180_000);

/** Keys that are finished leave no rows. */
async function leftovers() {
  const tables = ['job', 'durable_lines', 'durable_rates', 'durable_signals'];
  const union = tables
    .map((table) => `SELECT '${table}' FROM nestjs_async.${table}`)
    .join(' UNION ');
  return (await observer.query(union)).rows;
}
