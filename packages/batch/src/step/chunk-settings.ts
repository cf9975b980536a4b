import type { RetryPolicy } from 'nestjs-async/internal';
import type { ItemReader } from './item-reader.js';
import type { SkipPolicy } from './skip-policy.js';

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
