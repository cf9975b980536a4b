import { types } from 'node:util';
import * as nest from '@nestjs/common';
import { prototypesOf } from 'nestjs-async/internal/codec';
import { AsyncConfigurationError } from '../options/configuration-error.js';
import { processWide } from '../process-wide.js';
import { TaskAbandonedError, TaskDeadlockError } from '../task/task-errors.js';
import { TaskRejectedError, TaskTimeoutError } from '../task/task-errors.js';
import type { ErrorClass } from './error-classes.js';

// An error that leaves a thread, or that a workflow replays, travels as a record of its classes and
// fields. Unlike an `ErrorDescription` it keeps every field: the caller's catch block needs them.
// Workflows store these records: never change their form.

interface ClassLink {
  readonly name: string;
  /** Its place among the classes that the method's decorators name, or -1. */
  readonly declaredAt: number;
}

interface ErrorRecord {
  /** Its class, then that one's parent, and so on. */
  readonly lineage: readonly ClassLink[];
  readonly fields: [key: string, value: Thrown, isEnumerable: boolean][];
}

export type Thrown = { error: ErrorRecord } | { list: Thrown[] } | { value: unknown };

const MAX_DEPTH = 50;

const COMMON_CLASSES: readonly ErrorClass[] = [
  ...[Error, AggregateError, EvalError, RangeError, ReferenceError, SyntaxError, TypeError],
  ...[URIError, AsyncConfigurationError, TaskAbandonedError, TaskRejectedError, TaskTimeoutError],
  TaskDeadlockError,
  // With these, a NotFoundException from a thread is still a 404.
  ...Object.values(nest as Record<string, unknown>).filter(
    (each): each is ErrorClass =>
      typeof each === 'function' && each.prototype instanceof nest.HttpException,
  ),
];

/**
 * @param sendablePartOf gives what can make the journey of a value that is no error
 * @param declared the method's error classes, which are in the same order in every thread
 */
export function packThrown(
  thrown: unknown,
  sendablePartOf: (value: unknown) => unknown,
  declared: readonly ErrorClass[] = [],
): Thrown {
  const records = new Map<object, ErrorRecord>();
  const isError = (value: unknown): value is object =>
    value instanceof Error ||
    types.isNativeError(value) ||
    declared.some((type) => type !== Object && value instanceof type);

  function describe(value: unknown, depth: number): Thrown {
    if (depth > MAX_DEPTH) return { value: undefined };
    if (isError(value)) return { error: records.get(value) ?? record(value, depth) };
    if (!Array.isArray(value) || !value.some(isError)) return { value: sendablePartOf(value) };
    return { list: value.map((item) => describe(item, depth + 1)) };
  }

  function record(error: object, depth: number): ErrorRecord {
    const lineage = prototypesOf(error).map((prototype) => ({
      name: prototype.constructor.name,
      declaredAt: declared.findIndex((type) => type.prototype === prototype),
    }));
    const described: ErrorRecord = { lineage, fields: [] };
    records.set(error, described);
    for (const key of fieldNamesOf(error)) {
      try {
        const value: unknown = Reflect.get(error, key);
        if (typeof value === 'function') continue;
        const isEnumerable = Object.prototype.propertyIsEnumerable.call(error, key);
        described.fields.push([key, describe(value, depth + 1), isEnumerable]);
      } catch {
        // A getter that throws must not replace the error that it belongs to.
      }
    }
    return described;
  }

  return describe(thrown, 0);
}

/** Inherited values count too: a getter over a `#private` member can be read only here. */
function fieldNamesOf(error: object): Set<string> {
  const owners = [error, ...prototypesOf(error)];
  return new Set(owners.flatMap((owner) => Object.getOwnPropertyNames(owner)));
}

/**
 * Rebuilds an error without running its constructor. A declared class is found by its place, so
 * a stranger of the same name is not taken for it. Others are found by their names and parents.
 *
 * @param listed further classes that the application knows
 */
export function rebuildThrown(
  thrown: Thrown,
  declared: readonly ErrorClass[] = [],
  listed: readonly ErrorClass[] = [],
): unknown {
  const rebuilt = new Map<ErrorRecord, Error>();
  const declaredPrototypes = declared.map((type) => type.prototype as object);
  const known = [...listed, ...declared, ...COMMON_CLASSES]
    .flatMap(({ prototype }) => [prototype as object, ...prototypesOf(prototype as object)])
    .filter((prototype) => !declaredPrototypes.includes(prototype));

  function prototypeFor(parent: object, { name, declaredAt }: ClassLink): object {
    const isNamed = (prototype: object): boolean => prototype.constructor.name === name;
    const exact = declaredPrototypes[declaredAt];
    if (exact && isNamed(exact)) return exact;
    if (name === 'Error' && parent === Object.prototype) return Error.prototype;
    const match = known.find((each) => isNamed(each) && Reflect.getPrototypeOf(each) === parent);
    return match ?? standIn(name, parent);
  }

  function rebuild(described: Thrown): unknown {
    if ('value' in described) return described.value;
    if ('list' in described) return described.list.map(rebuild);
    return rebuilt.get(described.error) ?? rebuildError(described.error);
  }

  function rebuildError(record: ErrorRecord): Error {
    const error = new Error();
    Object.setPrototypeOf(error, record.lineage.reduceRight(prototypeFor, Object.prototype));
    rebuilt.set(record, error);
    for (const [key, field, enumerable] of record.fields) {
      const value = rebuild(field);
      Object.defineProperty(error, key, { value, enumerable, writable: true, configurable: true });
    }
    return error;
  }

  return rebuild(thrown);
}

const standIns = processWide('error-stand-ins', () => new WeakSet<object>());

export const isStandIn = (prototype: object): boolean => standIns.has(prototype);

/** The prototype of an empty class, for one that the receiver has not been told of. */
function standIn(name: string, parent: object): object {
  const type = Object.defineProperty(class {}, 'name', { value: name });
  standIns.add(type.prototype);
  return Object.setPrototypeOf(type.prototype, parent) as object;
}
