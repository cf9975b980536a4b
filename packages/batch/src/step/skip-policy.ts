import type { ErrorClass, Numeric } from 'nestjs-async';
import {
  distanceTo,
  functionOf,
  integerFrom,
  invalidOption,
  parseErrorClasses,
  parseFlag,
  readOptions,
  type OptionParser,
} from 'nestjs-async/internal';
import { causeChain } from 'nestjs-async/internal/codec';

export interface SkipOptions {
  /** The errors that cost only their item, also as another error's `cause`. */
  for: readonly ErrorClass[];
  /** Must agree as well. A driver has one class for all its errors: tell them apart here. */
  if?(this: void, error: unknown): boolean;
  /** For the step, across restarts. Default 10. */
  limit?: Numeric;
  /** Stores each skipped item as it was read, unencrypted, for `skippedItems`. Default `false`. */
  keepItem?: boolean;
}

export interface SkipPolicy {
  readonly limit: number;
  readonly keepItem: boolean;
  covers(error: unknown): boolean;
}

export const SKIP_NOTHING: SkipPolicy = { limit: 0, keepItem: false, covers: () => false };

const parsers = {
  for: parseErrorClasses,
  if: functionOf<NonNullable<SkipOptions['if']>>(),
  limit: integerFrom(0, { orInfinity: true }),
  keepItem: parseFlag,
};

export const parseSkipPolicy: OptionParser<SkipPolicy> = (given, label) => {
  const {
    for: classes,
    if: agrees,
    limit = 10,
    keepItem = false,
  } = readOptions(given, parsers, label);
  if (!classes) throw invalidOption(`${label}.for`, 'a list of error classes', classes);
  return {
    limit,
    keepItem,
    covers: (error) =>
      causeChain(error).some((link) => distanceTo(classes, link) < Infinity) &&
      (!agrees || agrees(error)),
  };
};
