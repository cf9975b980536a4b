/** Gives an item that needs no waiting for, or else `undefined`. */
export const TAKE_BUFFERED = Symbol('take buffered');

export interface BufferingIterator<Item> extends AsyncIterator<Item> {
  [TAKE_BUFFERED]?(): IteratorYieldResult<Item> | undefined;
}

/**
 * The items of consecutive pages. A step takes those of the current page without a promise for
 * each, which under AsyncLocalStorage costs more than the rest of its work on an item.
 */
export function pagedItems<Item>(pages: AsyncGenerator<readonly Item[]>): AsyncIterable<Item> {
  let page: readonly Item[] = [];
  let index = 0;
  const take = (): IteratorYieldResult<Item> | undefined =>
    index < page.length ? { done: false, value: page[index++]! } : undefined;

  const iterator: BufferingIterator<Item> = {
    [TAKE_BUFFERED]: take,
    async next() {
      while (index === page.length) {
        const next = await pages.next();
        if (next.done) return next;
        [page, index] = [next.value, 0];
      }
      return take()!;
    },
    async return() {
      await pages.return(undefined);
      return { done: true, value: undefined };
    },
  };
  return { [Symbol.asyncIterator]: () => iterator };
}
