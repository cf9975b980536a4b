export interface PageRequest {
  readonly limit: number;
  /** The `next` of the page before. Text that cannot be one is refused with `invalidOption`. */
  readonly after?: string;
}

export interface Page<Item> {
  readonly items: Item[];
  /** The `after` of the next page. `undefined` on the last one. */
  readonly next: string | undefined;
}
