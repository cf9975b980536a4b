import { BadRequestException } from '@nestjs/common';

export const PAGE_SIZE = 10;

export type Handler = (query: Query) => unknown;

/** One module's part of the page: what can be read (GET) and done (POST), by name in the URL. */
export interface Section {
  readonly views: Record<string, Handler>;
  readonly actions?: Record<string, Handler>;
}

export interface Page<Item> {
  readonly items: Item[];
  /** Counts from 0. */
  readonly page: number;
  readonly hasMore: boolean;
  readonly total?: number;
  /** The server's clock. Ages are counted from it, as the browser's may be wrong. */
  readonly now: number;
}

/** Parameters travel in the URL, so the dashboard needs no body parser. */
export class Query {
  constructor(private readonly parameters: URLSearchParams) {}

  get page(): number {
    const page = this.parameters.get('page') ?? '0';
    if (/^\d{1,6}$/.test(page)) return Number(page);
    throw new BadRequestException("'page' must be a whole number from 0 to 999999.");
  }

  text(name: string): string {
    const value = this.parameters.get(name);
    if (value) return value;
    throw new BadRequestException(`'${name}' is missing.`);
  }
}

/** One page of a list that is in memory. A page past the end, as the list shrinks, is the last. */
export function pageOf<Item, Row>(
  all: readonly Item[],
  query: Query,
  toRow: (item: Item) => Row,
): Page<Row> {
  const lastPage = Math.max(Math.ceil(all.length / PAGE_SIZE) - 1, 0);
  const page = Math.min(query.page, lastPage);
  const items = all.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(toRow);
  return { items, page, hasMore: page < lastPage, total: all.length, now: Date.now() };
}
