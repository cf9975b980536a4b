import { expect, it } from '@jest/globals';
import { latch, until } from '@nestjs-async/test-support';
import { Batcher, MAX_BATCH_ITEMS, type BatcherOptions } from './batcher.js';

class Outage extends Error {}

/** Each write waits until the test opens its gate. */
function gated(options: Partial<BatcherOptions<string, string>> = {}) {
  const writes: { items: readonly string[]; open: () => void }[] = [];
  const batcher = new Batcher<string, string>({
    async write(items) {
      const gate = latch();
      writes.push({ items, open: gate.open });
      await gate.opened;
      if (items.includes('outage')) throw new Outage();
      return items.map((item) => item.toUpperCase());
    },
    isOutage: (error) => error instanceof Outage,
    ...options,
  });
  const write = async (index: number) => (await until(() => writes.length > index), writes[index]);
  return { batcher, write };
}

it('fails only the item that the store refuses', async () => {
  const batcher = new Batcher<string, string>({
    write: (items) =>
      items.includes('bad') ? Promise.reject(new Error('Refused')) : Promise.resolve(items),
    isOutage: () => false,
  });
  const answers = ['a', 'b', 'bad', 'c'].map((item) => batcher.add(item).catch(() => 'failed'));
  expect(await Promise.all(answers)).toEqual(['a', 'b', 'failed', 'c']);
});

it('keeps a repeated key for the next write', async () => {
  const { batcher, write } = gated({ keyOf: (item) => item[0] });
  const answers = Promise.all(['a1', 'a2', 'b1', 'a3'].map((item) => batcher.add(item)));
  for (const [index, items] of [['a1', 'b1'], ['a2'], ['a3']].entries()) {
    expect((await write(index)).items).toEqual(items);
    (await write(index)).open();
  }
  expect(await answers).toEqual(['A1', 'A2', 'B1', 'A3']);
});

it('fails those behind an outage with it', async () => {
  const { batcher, write } = gated();
  const first = batcher.add('outage');
  const { open } = await write(0);
  const behind = batcher.add('a');
  open();
  await Promise.all([first, behind].map((each) => expect(each).rejects.toThrow(Outage)));
});

it('lets a second write pass one that hangs, and spares those behind its outage', async () => {
  const { batcher, write } = gated({ concurrency: 2 });
  const first = batcher.add('outage');
  const hanging = await write(0);
  const second = batcher.add('a');
  const passing = await write(1);
  const third = batcher.add('b');
  hanging.open();
  await expect(first).rejects.toThrow(Outage);
  passing.open();
  (await write(2)).open();
  expect(await Promise.all([second, third])).toEqual(['A', 'B']);
});

it('shares a burst among its writers, so that an outage of one fails a single batch', async () => {
  const { batcher, write } = gated({ concurrency: 2 });
  const items = ['outage', ...Array<string>(2 * MAX_BATCH_ITEMS - 1).fill('a')];
  const answers = Promise.allSettled(items.map((item) => batcher.add(item)));
  for (const { open } of [await write(0), await write(1)]) open();
  const failures = (await answers).filter(({ status }) => status === 'rejected');
  expect(failures).toHaveLength(MAX_BATCH_ITEMS);
});
