/** Gives an item that needs no waiting for, or else `undefined`. */
export const TAKE_BUFFERED = Symbol('take buffered');

export interface BufferingIterator<Item> extends AsyncIterator<Item> {
  [TAKE_BUFFERED]?(): IteratorYieldResult<Item> | undefined;
}

/**
 * The items of consecutive pages. A step takes those of the current page without a promise for
 * each, which under AsyncLocalStorage costs more than the rest of its work on an item.
 *
 * @param nextPage gives `undefined` after the last page
 */
export function pagedItems<Item>(nextPage: () => Promise<Item[] | undefined>): AsyncIterable<Item> {
  let page: Item[] | undefined = [];
  let index = 0;
  const take = (): IteratorYieldResult<Item> | undefined =>
    page && index < page.length ? { done: false, value: page[index++]! } : undefined;

  const iterator: BufferingIterator<Item> = {
    [TAKE_BUFFERED]: take,
    async next() {
      while (page && index === page.length) [page, index] = [await nextPage(), 0];
      return take() ?? { done: true, value: undefined };
    },
  };
  return { [Symbol.asyncIterator]: () => iterator };
}
