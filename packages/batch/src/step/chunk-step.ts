import type { Numeric, RetryOptions } from 'nestjs-async';
import {
  functionOf,
  integerFrom,
  invalidOption,
  parseRetryPolicy,
  parseText,
  readOptions,
} from 'nestjs-async/internal';
import type { Queryable } from 'nestjs-async/internal/sql';
import { ChunkLoop } from './chunk-loop.js';
import type { ChunkSettings } from './chunk-settings.js';
import type { ItemReader } from './item-reader.js';
import { parseSkipPolicy, SKIP_NOTHING, type SkipOptions } from './skip-policy.js';
import type { RunnableStep, Step } from './step.js';

type Filtered = null | undefined;

/** Runs outside of the transaction. `null` or `undefined` filters the item out. */
export type ItemProcessor<Item, Output> = (
  item: Item,
) => Output | Filtered | PromiseLike<Output | Filtered>;

/**
 * Gets at least one item, and the transaction that also holds the checkpoint. It may return a
 * `WriteResult`.
 */
export type ItemWriter<Item, Tx = Queryable> = (items: Item[], tx: Tx) => unknown;

export interface ChunkStepOptions<Item, Output = Item, Position = unknown, Tx = Queryable> {
  name: string;
  /** Items read for each transaction. Default 1,000. */
  chunkSize?: Numeric;
  reader: ItemReader<Item, Position>;
  processor?: ItemProcessor<Item, Output>;
  writer: ItemWriter<Output, Tx>;
  /** For reading, processing and writing. Default: one attempt. */
  retry?: RetryOptions;
  /** Default: any error fails the step. */
  skip?: SkipOptions;
}

/** A writer that does not take the reader's items needs a processor between them. */
type ProcessorNeed<Item, Output> = [Item] extends [Output] ? unknown : { processor: unknown };

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- TypeScript types `after` before it has seen `positionOf`
type UninferredPosition = any;

function parseReader(value: unknown, label: string): ItemReader<unknown> {
  const reader = value as Partial<ItemReader<unknown>> | null | undefined;
  if (typeof reader?.read === 'function' && typeof reader.positionOf === 'function') {
    return reader as ItemReader<unknown>;
  }
  throw invalidOption(label, 'an object with read(after) and positionOf(item)', value);
}

const parsers = {
  name: parseText,
  chunkSize: integerFrom(1),
  reader: parseReader,
  processor: functionOf<ItemProcessor<unknown, unknown>>(),
  writer: functionOf<ItemWriter<unknown, unknown>>(),
  retry: parseRetryPolicy,
  skip: parseSkipPolicy,
};

/** A step that reads, processes and writes items, and commits a checkpoint with each chunk. */
export function chunkStep<Item, Output = Item, Position = UninferredPosition, Tx = Queryable>(
  options: ChunkStepOptions<Item, Output, Position, Tx> & NoInfer<ProcessorNeed<Item, Output>>,
): Step {
  const name = parseText(options.name, 'chunkStep.name');
  const label = `chunkStep('${name}')`;
  const settings: ChunkSettings = {
    label,
    chunkSize: 1000,
    skip: SKIP_NOTHING,
    ...readOptions(options, parsers, label),
    reader: parsers.reader(options.reader, `${label}.reader`),
    writer: parsers.writer(options.writer, `${label}.writer`),
  };
  const step: RunnableStep = {
    name,
    kind: 'chunk',
    execute: (run) => new ChunkLoop(settings, run).toEnd(),
  };
  return step;
}
