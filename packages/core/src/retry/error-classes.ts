import { types } from 'node:util';
import { invalidOption, listOf, type OptionParser } from '../options/parsers.js';

export type ErrorClass = abstract new (...args: never[]) => object;

/** The distance of a `@Recover` that takes any error. It is large, so that any named class wins. */
export const FARTHEST = 1_000;

export const parseErrorClasses: OptionParser<ErrorClass[]> = listOf((value, label) => {
  if (typeof value === 'function' && value.prototype) return value as ErrorClass;
  // A circular import leaves `undefined` where the class should be.
  throw invalidOption(label, 'an error class', value);
});

/** The steps of inheritance from an error to the nearest of `classes`; Infinity if it is none. */
export function distanceTo(classes: readonly ErrorClass[], error: unknown): number {
  return Math.min(...classes.map((type) => distanceToOne(type, error)));
}

function distanceToOne(type: ErrorClass, error: unknown): number {
  if (typeof error !== 'object' || error === null) return Infinity;
  let steps = 0;
  for (let link = Reflect.getPrototypeOf(error); link; link = Reflect.getPrototypeOf(link)) {
    if (link === type.prototype) return steps;
    steps++;
  }
  // Under Jest, an error from Node's own modules descends from another realm's Error.
  if (type === Error && types.isNativeError(error)) return steps;
  return error instanceof type ? 0 : Infinity;
}
