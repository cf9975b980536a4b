import { PGlite } from '@electric-sql/pglite';
import { afterAll, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule } from '@nestjs/event-emitter';
import fc from 'fast-check';
import { chunkStep, keysetReader } from 'nestjs-async/batch';
import { SkipLimitExceededError, unreadable } from 'nestjs-async/batch';
import type { ItemReader, Step } from 'nestjs-async/batch';
import {
  currentTransaction,
  TransactionalEventListener,
  TransactionalEventsModule,
} from 'nestjs-async/transactions';
import { until } from '@nestjs-async/test-support';
import { BadRow, bootJob, copyStep, Flaky, insert, numbersTo, outputOf } from './support.js';
import { range, resetSql } from './support.js';

const database = await PGlite.create();
beforeEach(() => database.exec(resetSql()));
afterAll(() => database.close());

const skip = { for: [BadRow] };
const retry = { retryFor: [Flaky], backoff: 0 };

async function runStep(step: Step) {
  const { launcher, events } = await bootJob({ database }, () => [step]);
  const result = await launcher.run('job');
  const { items: skips } = await launcher.skippedItems(result.executionId);
  const output = await outputOf(database);
  return { ...result, counts: result.steps[0], skips, output, launcher, events };
}

function unreadableAt(bad: number[], last: number): ItemReader<number, number> {
  return {
    read: (after = 0) =>
      range(after + 1, last).map((id) => (bad.includes(id) ? unreadable(id, new BadRow()) : id)),
    positionOf: (item) => item,
  };
}

describe('a chunk step', () => {
  it.each([0, 3, 4])('completes with %i items, and never writes none', async (count) => {
    const writer = jest.fn(insert);
    const { status, output } = await runStep(copyStep({ reader: numbersTo(count), writer }));
    expect([status, output]).toEqual(['completed', range(1, count)]);
    expect(writer).toHaveBeenCalledTimes(Math.ceil(count / 3));
  });

  it('filters null and undefined, and keeps zero', async () => {
    const processor = (item: number) => Promise.resolve([null, undefined, 0][item - 1]);
    const { counts, output } = await runStep(copyStep({ processor }));
    expect([counts, output]).toMatchObject([{ read: 10, filtered: 9 }, [0]]);
  });

  it.each([
    [undefined, 3],
    [true, 6],
  ])('with readAhead %s holds %i items, and closes its reader', async (readAhead, most) => {
    let [last, isClosed] = [0, false];
    const reader = {
      *read() {
        try {
          for (;;) yield ++last;
        } finally {
          isClosed = true;
        }
      },
      positionOf: (item: number) => item,
      readAhead,
    };
    await runStep(copyStep({ reader, writer: () => Promise.reject(new Error()) }));
    expect([last, isClosed]).toEqual([most, true]);
  });

  it('reads ahead outside of the transaction', async () => {
    const transactions = new Set();
    const positionOf = (item: number) => (transactions.add(currentTransaction()), item);
    await runStep(copyStep({ reader: { ...numbersTo(10), positionOf, readAhead: true } }));
    expect([...transactions]).toEqual([undefined]);
  });

  it('ends a read ahead that is still waiting when the step fails', async () => {
    const error = new Error('disk full');
    const step = copyStep({
      reader: {
        async *read(_, { signal }) {
          yield* [1, 2, 3];
          await until(() => signal.aborted);
        },
        positionOf: (item) => item,
        readAhead: true,
      },
      writer: () => Promise.reject(error),
    });
    expect(await runStep(step)).toMatchObject({ status: 'failed', error });
  }, 30_000);

  it('fails on positions that it could not resume from', async () => {
    const { error } = await runStep(copyStep({ reader: { ...numbersTo(9), positionOf: () => 1 } }));
    expect(String(error)).toContain('Each item needs a position of its own');
  });

  describe.each<[string, (n: number) => unknown]>([
    ['numbers', (n) => n],
    ['Dates', (n) => new Date(n)],
    ['Buffers', (n) => Buffer.from([n])],
    ['arrays', (n) => ['a', new Date(n)]],
    ['objects', (n) => ({ day: 'a', id: [n] })],
  ])('with %s as positions', (_, make) => {
    it.each([
      ['inside a chunk', 5, 'needs a position of its own'],
      ['across a checkpoint', 4, 'cannot resume without losing items'],
    ])('fails every launch if two are equal %s', async (_, twin, message) => {
      const positionOf = (item: number) => make(item === twin ? item - 1 : item);
      const read = (after: unknown) => range(after ? (twin === 4 ? 5 : 4) : 1, 9);
      const first = await runStep(
        chunkStep({ name: 'a', chunkSize: 3, reader: { read, positionOf }, writer: insert }),
      );
      expect(String(first.error)).toContain('needs a position of its own');
      expect(first.output).toEqual([1, 2, 3]);
      expect(String((await first.launcher.run('job')).error)).toContain(message);
    });
  });

  describe('with two items of one position', () => {
    const items = [1, 2, 3, 3.5, 4, 5];
    const twins = (onItem: (item: number) => void = () => {}): ItemReader<number, number> => ({
      *read(after = 0) {
        for (const item of items) if (Math.floor(item) > after) yield (onItem(item), item);
      },
      positionOf: Math.floor,
    });
    const writer = () => {};

    it.each([false, true])(
      'fails if a stop falls between them (readAhead: %s)',
      async (readAhead) => {
        const processor = async (item: number) => (item === 3 && (await launcher.stop('1')), item);
        const step = copyStep({ reader: { ...twins(), readAhead }, processor, writer });
        const { launcher } = await bootJob({ database }, () => [step]);
        expect((await launcher.run('job')).steps).toMatchObject([{ written: 3 }]);
        expect(String((await launcher.run('job')).error)).toContain('position of its own');
      },
    );

    it.each([
      ['a restart', undefined],
      ['a retry', retry],
    ])('fails if %s falls between them', async (_, retry) => {
      let failures = 1;
      const reader = twins((item) => {
        if (item === 3.5 && failures-- > 0) throw new Flaky();
      });
      const { launcher } = await runStep(copyStep({ reader, writer, retry }));
      expect(String((await launcher.run('job')).error)).toContain('position of its own');
    });
  });

  it('resumes right at a checkpoint once it has seen the next item', async () => {
    const reader = numbersTo(10);
    const read = jest.spyOn(reader, 'read');
    let isBroken = true;
    async function processor(item: number) {
      if (item === 3) await launcher.stop('1');
      if (item === 8 && isBroken) throw ((isBroken = false), new Error());
      return item;
    }
    const { launcher } = await bootJob({ database }, () => [copyStep({ reader, processor })]);
    for (const status of ['stopped', 'failed', 'completed']) {
      expect((await launcher.run('job')).status).toBe(status);
    }
    expect(read.mock.calls.map(([after]) => after)).toEqual([undefined, 3, 6]);
  });

  it('loses nothing if the item at a doubtful checkpoint has gone from the source', async () => {
    let source = range(1, 6);
    const reader: ItemReader<number, number> = {
      *read(after = 0) {
        yield* source.filter((item) => item > after && (source.length === 3 || item <= 3));
        if (source.length === 6) throw ((source = [4, 5, 6]), new Error());
      },
      positionOf: (item) => item,
    };
    const { launcher } = await runStep(copyStep({ reader }));
    expect((await launcher.run('job')).status).toBe('completed');
    expect(await outputOf(database)).toEqual(range(1, 6));
  });

  it('lets the event loop turn during a chunk of slow synchronous work', async () => {
    let hasTurned = false;
    const processor = (item: number) => {
      if (item > 1) return hasTurned ? item : null;
      setImmediate(() => (hasTurned = true));
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 60);
      return item;
    };
    expect((await runStep(copyStep({ processor }))).output).toEqual(range(1, 10));
  });

  it('resumes once a reader that began at its position, not after it, is mended', async () => {
    await runStep(
      copyStep({ processor: (item) => (item < 5 ? item : Promise.reject(new Error())) }),
    );
    const reader = { ...numbersTo(10), read: (after = 0) => range(after, 10) };
    expect((await runStep(copyStep({ reader }))).status).toBe('failed');
    expect((await runStep(copyStep())).output).toEqual(range(1, 10));
  });

  it('does not count a chunk whose writer swallowed an SQL error', async () => {
    const step = copyStep({ writer: (_, tx) => tx.query('SELECT 1/0').catch(() => {}) });
    expect(await runStep(step)).toMatchObject({ status: 'failed', counts: { written: 0 } });
  });

  it('shares one connection with its lease and its reader, and lets the event loop turn', async () => {
    await database.exec('CREATE TABLE input AS SELECT generate_series(1, 10) AS id');
    let hasTurned = true;
    let firstLeaseEnd: unknown;
    const step = chunkStep({
      name: 'copy',
      chunkSize: 4,
      reader: keysetReader<{ id: number }>({ table: 'input', key: 'id' }),
      processor: async ({ id }) => (await database.query('SELECT 1'), id),
      async writer(items, tx) {
        expect(hasTurned).toBe(true);
        // A renewal falls due inside of the transaction.
        if (items[0] === 1) {
          const { rows } = await tx.query('SELECT lease_until FROM nestjs_async.batch_executions');
          firstLeaseEnd = rows[0]!.lease_until;
          jest.advanceTimersByTime(1_000);
        }
        await insert(items, tx);
        hasTurned = false;
        setImmediate(() => (hasTurned = true));
      },
    });
    const { launcher } = await bootJob({ database, lease: '2s' }, () => [step]);
    jest.useFakeTimers({ doNotFake: ['setImmediate', 'nextTick', 'queueMicrotask', 'Date'] });
    const result = await launcher.run('job').finally(() => jest.useRealTimers());
    expect(result).toMatchObject({ status: 'completed' });
    const { rows } = await database.query(
      `SELECT FROM nestjs_async.batch_executions WHERE lease_until > $1`,
      [firstLeaseEnd],
    );
    expect(rows).toHaveLength(1);
  });

  it('tells after-commit listeners of committed writes only', async () => {
    const heard: number[] = [];
    @Injectable()
    class Listener {
      @TransactionalEventListener('copied')
      onCopied(item: number) {
        heard.push(item);
      }
    }
    const writer = (items: number[]) => {
      for (const item of items) app.get(EventEmitter2).emit('copied', item);
      if (items.includes(5)) throw new BadRow();
    };
    const { app, launcher } = await bootJob({ database }, () => [copyStep({ writer, skip })], {
      imports: [EventEmitterModule.forRoot(), TransactionalEventsModule.forRoot()],
      providers: [Listener],
    });
    await launcher.run('job');
    expect(heard).toEqual([1, 2, 3, 4, 6, 7, 8, 9, 10]);
  });
});

describe('retry', () => {
  it('covers reading, processing and writing, with a fresh transaction each time', async () => {
    const failures = new Set(['read 5', 'process 6', 'write 7']);
    const failOnce = (what: string) => {
      if (failures.delete(what)) throw new Flaky();
    };
    const step = copyStep({
      reader: {
        *read(after = 0) {
          for (const item of range(after + 1, 10)) yield (failOnce(`read ${item}`), item);
        },
        positionOf: (item) => item,
      },
      processor: (item) => (failOnce(`process ${item}`), item),
      async writer(items, tx) {
        await insert(items, tx);
        failOnce(`write ${items.shift()}`);
      },
      retry,
      skip: { for: [Flaky] },
    });
    expect(await runStep(step)).toMatchObject({ output: range(1, 10), skips: [] });
    expect(failures.size).toBe(0);
  });

  it('fails the step when the attempts are used up', async () => {
    const writer = jest.fn(() => Promise.reject(new Flaky()));
    expect((await runStep(copyStep({ writer, retry }))).error).toBeInstanceOf(Flaky);
    expect(writer).toHaveBeenCalledTimes(3);
  });

  it('is spent on the chunk and on the bad item, not on the halves between', async () => {
    const sizes: number[] = [];
    const writer = (items: number[]) => {
      if (items.includes(1)) throw (sizes.push(items.length), new BadRow());
    };
    const twice = { maxAttempts: 2, backoff: 0 };
    await runStep(copyStep({ chunkSize: 8, writer, skip, retry: twice }));
    expect(sizes).toEqual([8, 8, 4, 2, 1, 1, 1]);
  });
});

describe('skip', () => {
  it('records each item with its phase, position and error', async () => {
    await database.exec('ALTER TABLE output ADD CHECK (id <> 8)');
    const step = copyStep({
      reader: {
        read: () => range(1, 10).map((id) => (id === 2 ? unreadable(2, new BadRow('torn')) : id)),
        positionOf: (item) => item,
      },
      processor(item) {
        if (item === 4) throw new Error('wrapped', { cause: new BadRow() });
        return item;
      },
      skip: { for: [Error] },
    });
    const { counts, skips, output, launcher, executionId } = await runStep(step);
    expect(counts).toMatchObject({ read: 10, written: 7, skipped: 3 });
    expect(output).toEqual([1, 3, 5, 6, 7, 9, 10]);
    expect(skips).toMatchObject([
      { step: 'copy', phase: 'read', position: 2, error: { name: 'BadRow', message: 'torn' } },
      { phase: 'process', position: 4, error: { message: 'wrapped', cause: { name: 'BadRow' } } },
      { phase: 'write', position: 8, error: { message: expect.stringContaining('check') } },
    ]);
    const { next: after } = await launcher.skippedItems(executionId, { limit: 2 });
    expect(await launcher.skippedItems(executionId, { after })).toEqual({ items: [skips[2]] });
  });

  it('isolates an item that fails only at the commit', async () => {
    await database.exec(`ALTER TABLE output ADD UNIQUE (id) DEFERRABLE INITIALLY DEFERRED;
                         INSERT INTO output VALUES (5)`);
    const { skips, output } = await runStep(copyStep({ skip: { for: [Error] } }));
    expect([skips, output]).toMatchObject([[{ position: 5 }], range(1, 10)]);
  });

  it('fails on an error that is not covered', async () => {
    const processor = () => Promise.reject(new BadRow());
    const { error } = await runStep(copyStep({ processor, skip: { ...skip, if: () => false } }));
    expect(error).toBeInstanceOf(BadRow);
  });

  it('fails one past the limit, which a restart does not renew', async () => {
    const writer = (items: number[]) => {
      if (items.some((item) => item % 3 === 0)) throw new BadRow();
    };
    const first = await runStep(copyStep({ writer, skip: { ...skip, limit: 2 } }));
    expect(first.error).toBeInstanceOf(SkipLimitExceededError);
    expect(first.counts).toMatchObject({ written: 4, skipped: 2 });
    expect(first.skips.map(({ position }) => position)).toEqual([3, 6, 9]);
    expect((await first.launcher.run('job')).status).toBe('failed');
    const raised = await runStep(copyStep({ writer, skip: { ...skip, limit: '3' } }));
    expect(raised).toMatchObject({ status: 'completed', counts: { written: 7, skipped: 3 } });
  });

  it('never skips what a reader throws, so an iterator around a generator cannot end early', async () => {
    function* numbers(after: number) {
      for (const item of range(after + 1, 10)) {
        if (item === 5) throw new BadRow();
        yield item;
      }
    }
    const reader: ItemReader<number, number> = {
      read(after = 0) {
        const inner = numbers(after);
        return { [Symbol.iterator]: () => ({ next: () => inner.next() }) };
      },
      positionOf: (item) => item,
    };
    expect(await runStep(copyStep({ reader, skip, retry: { backoff: 0 } }))).toMatchObject({
      status: 'failed',
      error: expect.any(BadRow),
      skips: [],
      output: [1, 2, 3],
    });
  });

  it('keeps the item as it was read only if asked to, whatever it is', async () => {
    class Money {
      cents = 5n;
    }
    const circular: Record<string, unknown> = {};
    circular.self = circular;
    const notes = [{ at: new Date(0), text: 'a\0' }, new Money(), circular];
    const run = async (keepItem?: boolean) => {
      await database.exec(resetSql());
      const step = chunkStep({
        name: 'a',
        reader: {
          read: () => [
            ...notes.map((note, id) => ({ id, note })),
            unreadable(3, new BadRow(), 'x'),
          ],
          positionOf: ({ id }) => id,
        },
        processor: ({ id }) => id,
        writer: () => Promise.reject(new BadRow()),
        skip: { ...skip, keepItem },
      });
      return (await runStep(step)).skips.map(({ item }) => item);
    };
    expect(await run(true)).toEqual([
      { id: 0, note: notes[0] },
      { id: 1, note: { cents: '5' } },
      expect.stringContaining('Circular'),
      'x',
    ]);
    expect(await run()).toEqual([undefined, undefined, undefined, undefined]);
  });

  it('gives the result of an uninterrupted run, wherever transactions fail', async () => {
    const fates = fc.array(fc.constantFrom('ok', 'ok', 'filter', 'read', 'process', 'write'), {
      maxLength: 25,
      size: 'max',
    });
    let step!: Step;
    let [outages, transactions] = [[] as number[], 0];
    const transaction = (run: (tx: unknown) => Promise<void>) =>
      database.transaction(async (tx) => {
        await run(tx);
        if (outages.includes(++transactions)) throw new Error('crash');
      });
    const { launcher } = await bootJob({ database, transaction }, () => [step]);
    let run = 0;

    const check = async (plan: string[], chunkSize: number, failing: number[]) => {
      await database.exec('TRUNCATE output');
      [outages, transactions] = [failing, 0];
      const all = plan;
      const having = (...wanted: string[]) =>
        range(1, all.length).filter((item) => wanted.includes(all[item - 1]!));
      step = copyStep({
        chunkSize,
        reader: { ...unreadableAt(having('read'), all.length), readAhead: chunkSize % 2 === 0 },
        processor(item) {
          if (all[item - 1] === 'process') throw new BadRow();
          return all[item - 1] === 'filter' ? null : item;
        },
        async writer(items, tx) {
          await insert(items, tx);
          if (items.some((item) => all[item - 1] === 'write')) throw new BadRow();
        },
        skip: { ...skip, limit: Infinity },
      });
      let result = await launcher.run('job', { run: ++run });
      for (let left = failing.length; left > 0 && result.status === 'failed'; left--) {
        result = await launcher.run('job', { run });
      }
      const skipped = having('read', 'process', 'write').length;
      expect(await outputOf(database)).toEqual(having('ok'));
      expect(result).toMatchObject({ status: 'completed', steps: [{ read: all.length, skipped }] });
      expect((await launcher.skippedItems(result.executionId)).items).toHaveLength(skipped);
    };
    const sizes = fc.integer({ min: 1, max: 9 });
    await fc.assert(fc.asyncProperty(fates, sizes, fc.array(sizes), check), {
      seed: 6,
      numRuns: 40,
    });
  });
});
