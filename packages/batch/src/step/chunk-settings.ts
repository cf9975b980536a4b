import type { RetryPolicy } from 'nestjs-async/internal';
import type { ItemReader } from './item-reader.js';
import type { SkipPolicy } from './skip-policy.js';

/** What a writer may return, as `bulkWriter` does. */
export interface WriteResult {
  /** How many of the items it has left out, such as for `onConflict: 'ignore'`. */
  readonly ignored: number;
}

/** The options of `chunkStep`, checked and with their defaults. */
export interface ChunkSettings {
  /** Names the step in errors. */
  readonly label: string;
  readonly chunkSize: number;
  readonly reader: ItemReader<unknown>;
  readonly processor?: (item: unknown) => unknown;
  readonly writer: (items: unknown[], tx: unknown) => unknown;
  readonly retry?: RetryPolicy;
  readonly skip: SkipPolicy;
}
