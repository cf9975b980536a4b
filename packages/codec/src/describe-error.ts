import { inspect } from 'node:util';
import { prototypesOf } from './objects.js';

/** What is shown or stored of anything thrown. Other fields are left out: they may hold secrets. */
export interface ErrorDescription {
  /** The error's `name`, or its class if it sets none. */
  readonly name: string;
  readonly message: string;
  readonly stack?: string;
  readonly cause?: ErrorDescription;
  /** The first inner errors of an `AggregateError`. */
  readonly errors?: ErrorDescription[];
}

const MAX_NAME = 200;
const MAX_MESSAGE = 2_000;
const MAX_STACK = 8_000;
const MAX_INNER_STACK = 2_000;
const MAX_DEPTH = 8;
const MAX_INNER_ERRORS = 10;
const MAX_ERRORS = 32;
/** A getter can make a new cause each time that it is read. */
const MAX_CHAIN = 100;

/** A getter or a Proxy that throws must not replace the error that is being reported. */
function attempt<Value>(read: () => Value): Value | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

const fieldOf = (error: unknown, key: string): unknown =>
  attempt(() => (error as Record<string, unknown> | null | undefined)?.[key]);

/** A subclass that sets no `name` inherits one, and then the name of the class says more. */
export function errorClassName(error: unknown): string {
  if (typeof error !== 'object' || error === null) return 'Error';
  const name = fieldOf(error, 'name');
  const className = fieldOf(fieldOf(error, 'constructor'), 'name');
  const isBuiltInName =
    typeof name === 'string' && name in globalThis && !attempt(() => Object.hasOwn(error, 'name'));
  const isTelling = (each: unknown): each is string =>
    typeof each === 'string' && !['', 'Error', 'Object', 'DOMException'].includes(each);
  return (isBuiltInName ? [className, name] : [name, className]).find(isTelling) ?? 'Error';
}

/** The message of whatever was thrown. */
export function messageOf(error: unknown): string {
  // When Node can connect to none of a host's addresses, its AggregateError has no message.
  return ownMessageOf(error) || innerErrorsOf(error).map(ownMessageOf).join('; ');
}

function ownMessageOf(error: unknown): string {
  const message = typeof error === 'string' ? error : fieldOf(error, 'message');
  if (typeof message === 'string') return message;
  return attempt(() => inspect(error, { depth: -1, customInspect: false })) ?? '';
}

function innerErrorsOf(error: unknown): unknown[] {
  const inner = attempt(() => {
    const { name, errors } = error as AggregateError;
    if (!Array.isArray(errors)) return [];
    const names = [name, ...prototypesOf(error as object).map((each) => each.constructor.name)];
    return names.includes('AggregateError') ? (errors.slice(0, MAX_INNER_ERRORS) as unknown[]) : [];
  });
  return inner ?? [];
}

/** The error, its cause, and so on. */
export function causeChain(error: unknown): unknown[] {
  const chain = new Set([error]);
  for (const link of chain) {
    const cause = fieldOf(link, 'cause');
    if (cause !== undefined && chain.size < MAX_CHAIN) chain.add(cause);
  }
  return [...chain];
}

/** It never throws, its size is bounded, and PostgreSQL accepts it as `jsonb`. */
export function describeError(error: unknown): ErrorDescription {
  let remaining = MAX_ERRORS;

  function describe(thrown: unknown, outer: readonly unknown[]): ErrorDescription {
    remaining--;
    const path = [...outer, thrown];
    const describeInner = (inner: unknown): ErrorDescription[] =>
      remaining > 0 && path.length < MAX_DEPTH && !path.includes(inner)
        ? [describe(inner, path)]
        : [];

    const fullMessage = messageOf(thrown);
    const message = storable(fullMessage, MAX_MESSAGE);
    const stack = fieldOf(thrown, 'stack');
    const thrownCause = fieldOf(thrown, 'cause') ?? undefined;
    const [cause] = thrownCause === undefined ? [] : describeInner(thrownCause);
    const errors = innerErrorsOf(thrown).flatMap(describeInner);
    return {
      name: storable(errorClassName(thrown), MAX_NAME),
      message,
      ...(typeof stack === 'string' && {
        // A stack starts with the message, and a long one would leave no room for the frames.
        stack: storable(
          stack.replace(fullMessage, () => message),
          outer.length > 0 ? MAX_INNER_STACK : MAX_STACK,
        ),
      }),
      ...(cause && { cause }),
      ...(errors.length > 0 && { errors }),
    };
  }

  return describe(error, []);
}

/** An error about bad input often quotes it, and `jsonb` refuses NUL and half a surrogate pair. */
function storable(text: string, maxLength: number): string {
  return text.slice(0, maxLength).replace(/[\0\p{Surrogate}]/gu, '\uFFFD');
}

/** A stack trace for people to read, with the class, the inner errors and the causes. */
export function formatError({ name, message, stack, cause, errors }: ErrorDescription): string {
  const afterMessage = stack?.replace(message, '') ?? '';
  const frames = /\n\s+at .*/s.exec(afterMessage)?.[0] ?? '';
  return [
    `${name}${message && ': '}${message}${frames}`,
    ...(errors ?? []).map((inner) => `Inner error: ${formatError(inner)}`.replace(/^/gm, '  ')),
    ...(cause ? [`Caused by: ${formatError(cause)}`] : []),
  ].join('\n');
}
