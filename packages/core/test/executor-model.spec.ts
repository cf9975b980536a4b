import { expect, it, jest } from '@jest/globals';
import fc from 'fast-check';
import { getExecutorToken, TaskEvents, type TaskExecutor } from 'nestjs-async';
import { nextTurn } from 'nestjs-async/internal';
import { compile, latch } from '@nestjs-async/test-support';

const TIMEOUT = 1_000;

const settingsArbitrary = fc
  .record({
    corePoolSize: fc.nat(3),
    extra: fc.nat(2),
    queueCapacity: fc.nat(3),
    rejectionPolicy: fc.constantFrom('abort', 'wait', 'discard', 'discard-oldest', 'caller-runs'),
  })
  .map(({ extra, ...rest }) => ({ ...rest, maxPoolSize: Math.max(rest.corePoolSize + extra, 1) }));

const stepArbitrary = fc.oneof(
  { weight: 12, arbitrary: fc.constant({ op: 'submit', pick: 0 }) },
  { weight: 8, arbitrary: fc.record({ op: fc.constantFrom('finish', 'fail'), pick: fc.nat() }) },
  { weight: 2, arbitrary: fc.constant({ op: 'timeout', pick: 0 }) },
  { weight: 1, arbitrary: fc.constant({ op: 'close', pick: 0 }) },
);

/** What an executor should do, in the plainest terms. */
class Model {
  workers = 0;
  pooled: number[] = [];
  outside: number[] = [];
  queue: number[] = [];
  waiting: number[] = [];
  readonly outcomes = new Map<number, string>();

  constructor(readonly settings) {}

  get running() {
    return [...this.pooled, ...this.outside].sort((left, right) => left - right);
  }

  settle(ids: number[], outcome: string) {
    for (const id of ids) if (!this.outcomes.has(id)) this.outcomes.set(id, outcome);
  }

  submit(id: number) {
    const { corePoolSize, maxPoolSize, queueCapacity, rejectionPolicy } = this.settings;
    const hire = () => (this.workers++, this.pooled.push(id));
    if (this.workers < Math.max(corePoolSize, 1)) hire();
    else if (this.pooled.length < this.workers) this.pooled.push(id);
    else if (this.queue.length < queueCapacity) this.queue.push(id);
    else if (this.workers < maxPoolSize) hire();
    else if (rejectionPolicy === 'wait') this.waiting.push(id);
    else if (rejectionPolicy === 'caller-runs') this.outside.push(id);
    else if (rejectionPolicy !== 'discard-oldest') this.settle([id], 'TaskRejectedError');
    else this.settle([(this.queue.push(id), this.queue.shift()!)], 'TaskRejectedError');
  }

  end(id: number, outcome: string) {
    this.settle([id], outcome);
    if (this.outside.includes(id)) return void this.outside.splice(this.outside.indexOf(id), 1);
    this.pooled.splice(this.pooled.indexOf(id), 1);
    this.queue.push(...this.waiting.splice(0, 1));
    this.pooled.push(...this.queue.splice(0, 1));
  }

  abandon() {
    const dropped = [...this.queue.splice(0), ...this.waiting.splice(0)];
    this.settle([...dropped, ...this.running], 'TaskAbandonedError');
  }
}

it('settles every task once, within every limit, under any order of events', async () => {
  const property = fc.asyncProperty(
    settingsArbitrary,
    fc.array(stepArbitrary, { minLength: 10, maxLength: 40 }),
    async (settings, steps) => {
      const pool = { ...settings, timeout: TIMEOUT, keepAlive: Infinity };
      const { app, uncaught } = await compile({}, { executors: { pool }, shutdownTimeout: 0 });
      const executor = app.get<TaskExecutor>(getExecutorToken('pool'));
      const model = new Model(settings);
      const bodies = new Map<number, (outcome: string) => void>();
      const outcomes = new Map<number, string>();
      const endings: string[] = [];
      app.get(TaskEvents).stream.subscribe((event) => {
        if (['completed', 'failed', 'rejected'].includes(event.type)) endings.push(event.task.name);
      });
      let isClosed = false;
      let submitted = 0;

      const submit = (id: number) => {
        const body = async () => {
          const { open, opened } = latch<string>();
          bodies.set(id, open);
          if ((await opened) === 'fail') throw Object.assign(new Error(), { name: 'fail' });
        };
        executor.submit(body, { name: String(id) }).then(
          () => outcomes.set(id, 'finish'),
          (error) => outcomes.set(id, error.name),
        );
        model.submit(id);
      };
      const perform = async ({ op, pick }) => {
        const id = model.running[pick % model.running.length];
        if (op === 'submit') {
          submit(++submitted);
        } else if (op === 'timeout') {
          jest.advanceTimersByTime(TIMEOUT);
          model.settle(model.running, 'TaskTimeoutError');
        } else if (op === 'close' && !isClosed) {
          isClosed = true;
          let isDone = false;
          void app.close().then(() => (isDone = true));
          while (!isDone) await jest.advanceTimersByTimeAsync(0);
          model.abandon();
        } else if (op !== 'close' && id !== undefined) {
          bodies.get(id)!(op);
          bodies.delete(id);
          model.end(id, op);
        }
        for (let turn = 0; turn < 3; turn++) await nextTurn();

        expect([...bodies.keys()].sort((left, right) => left - right)).toEqual(model.running);
        expect(outcomes).toEqual(model.outcomes);
        const { poolSize, active, queued } = executor.stats();
        expect([poolSize, active, queued]).toEqual([
          model.workers,
          model.running.length,
          model.queue.length + model.waiting.length,
        ]);
        expect(poolSize).toBeLessThanOrEqual(settings.maxPoolSize);
        expect(queued - model.waiting.length).toBeLessThanOrEqual(settings.queueCapacity);
      };

      jest.useFakeTimers({ doNotFake: ['setImmediate', 'nextTick'] });
      try {
        for (const step of steps) await perform(step);
        while (model.running.length > 0) await perform({ op: 'finish', pick: 0 });
      } finally {
        jest.useRealTimers();
      }

      const { completed, failed, rejected } = executor.stats();
      const abandoned = [...outcomes.values()].filter((it) => it === 'TaskAbandonedError');
      expect([outcomes.size, completed + failed + rejected]).toEqual([submitted, submitted]);
      expect([endings.length, new Set(endings).size]).toEqual([submitted, submitted]);
      expect(uncaught).toHaveLength(abandoned.length);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 150 });
});
