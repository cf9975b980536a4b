import type { ErrorClass, Numeric } from 'nestjs-async';
import {
  causeChain,
  distanceTo,
  functionOf,
  integerFrom,
  invalidOption,
  parseErrorClasses,
  readOptions,
  type OptionParser,
} from 'nestjs-async/internal';

export interface SkipOptions {
  /** The errors that cost only their item, also as another error's `cause`. */
  for: readonly ErrorClass[];
  /** Must agree as well. A driver has one class for all its errors: tell them apart here. */
  if?(this: void, error: unknown): boolean;
  /** For the step, across restarts. Default 10. */
  limit?: Numeric;
}

export interface SkipPolicy {
  readonly limit: number;
  covers(error: unknown): boolean;
}

export const SKIP_NOTHING: SkipPolicy = { limit: 0, covers: () => false };

const parsers = {
  for: parseErrorClasses,
  if: functionOf<NonNullable<SkipOptions['if']>>(),
  limit: integerFrom(0, { orInfinity: true }),
};

export const parseSkipPolicy: OptionParser<SkipPolicy> = (given, label) => {
  const { for: classes, if: agrees, limit = 10 } = readOptions(given, parsers, label);
  if (!classes) throw invalidOption(`${label}.for`, 'a list of error classes', classes);
  return {
    limit,
    covers: (error) =>
      causeChain(error).some((link) => distanceTo(classes, link) < Infinity) &&
      (!agrees || agrees(error)),
  };
};
