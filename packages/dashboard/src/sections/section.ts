import { BadRequestException } from '@nestjs/common';

export const PAGE_SIZE = 10;

export type Handler = (query: Query) => unknown;

/** One module's part of the page: what can be read (GET) and done (POST), by name in the URL. */
export interface Section {
  readonly views: Record<string, Handler>;
  readonly actions?: Record<string, Handler>;
  /** What every page shows at its top. It rejects if `store` fails. */
  readonly status?: {
    readonly key: string;
    /** The store's name for the operator, such as `'job store'`. */
    readonly store: string;
    read(): Promise<object>;
  };
}

export interface PageView<Item> {
  readonly items: Item[];
  /** The `after` that asks for the next page, if there is one. */
  readonly next: string | undefined;
  readonly total?: number;
  /** If each item stands for a group: how many things all the groups hold. */
  readonly members?: number;
  /** The server's clock. Ages are counted from it, as the browser's may be wrong. */
  readonly now: number;
  /** Set if the items can be older than a few seconds. */
  readonly readAt?: number;
}

/** Parameters travel in the URL, so the dashboard needs no body parser. */
export class Query {
  constructor(private readonly parameters: URLSearchParams) {}

  get after(): string | undefined {
    return this.optional('after');
  }

  optional(name: string): string | undefined {
    return this.parameters.get(name) || undefined;
  }

  text(name: string): string {
    const value = this.optional(name);
    if (value) return value;
    throw new BadRequestException(`'${name}' is missing.`);
  }

  /** A parameter that is given once or more. */
  list(name: string): string[] {
    this.text(name);
    return this.parameters.getAll(name);
  }
}

/** One page of a list that is in memory. */
export function sliceOf<Item, Row>(
  all: readonly Item[],
  { after = '0' }: Query,
  toRow: (item: Item) => Row,
): PageView<Row> {
  if (!/^\d+$/.test(after)) throw new BadRequestException("'after' must be a page's 'next'.");
  const end = Number(after) + PAGE_SIZE;
  const items = all.slice(Number(after), end).map(toRow);
  const next = end < all.length ? String(end) : undefined;
  return { items, next, total: all.length, now: Date.now() };
}
