import type { ErrorClass } from 'nestjs-async';
import type { TaskMethod } from 'nestjs-async/extension';
import { distanceTo, packThrown, rebuildThrown, RETRYABLE } from 'nestjs-async/internal';
import { isStandIn, processWide, type Thrown } from 'nestjs-async/internal';
import { causeChain, prototypesOf } from 'nestjs-async/internal/codec';
import type { Payload, ValueCodec } from 'nestjs-async/internal/codec';

// A refusal is an error that is an answer, such as a declined card. It is the only kind that reaches
// a body, and the only kind that starts the undos.

/** The error, or that cause of it, which is in the method's `noRetryFor`. */
export function refusalIn(error: unknown, method: TaskMethod): unknown {
  const [{ retryFor = [], noRetryFor = [] } = {}] = method.annotations(RETRYABLE);
  return causeChain(error).find((link) => {
    const distance = distanceTo([noRetryFor].flat(), link);
    return distance < Infinity && distance <= distanceTo([retryFor].flat(), link);
  });
}

/** Whether the workflow's decorators name the error's class. A catch-all would take bugs too. */
export function isNamedBy(workflow: TaskMethod, error: unknown): boolean {
  const [{ retryFor = [] } = {}] = workflow.annotations(RETRYABLE);
  const general: unknown[] = [Object, Error, retryFor].flat();
  const named = workflow.errorClasses.filter((type) => !general.includes(type));
  return distanceTo(named, error) < Infinity;
}

/** A field that cannot be stored, such as a socket, is left out. */
export function storeRefusal(error: unknown, codec: ValueCodec, owner: TaskMethod): Payload {
  const storablePartOf = (value: unknown): unknown => {
    try {
      codec.encode({ value });
      return value;
    } catch {
      return undefined;
    }
  };
  return codec.encode({ thrown: packThrown(error, storablePartOf, owner.errorClasses) });
}

export function readRefusal(
  payload: Payload,
  codec: ValueCodec,
  classes: readonly ErrorClass[],
): object {
  // By their names alone, because a release may list the classes in another order.
  const error = rebuildThrown(codec.decode(payload).thrown as Thrown, [], classes) as object;
  const [own, ...parents] = prototypesOf(error);
  const base = own && isStandIn(own) && parents.find((prototype) => !isStandIn(prototype));
  if (base) {
    ofUnknownClass.add(error);
    recogniseSubclassesOf(base.constructor as ErrorClass);
  }
  return error;
}

const ofUnknownClass = processWide('refusals-of-unknown-class', () => new WeakSet<object>());

/**
 * `noRetryFor` may name only a base class, while the body asks `instanceof` of a subclass. No process
 * can find that class by its name, so the base class answers for its subclasses. For every value
 * but such a refusal, the answer is the one that it gave before.
 */
function recogniseSubclassesOf(base: ErrorClass): void {
  const isBuiltIn = Reflect.get(globalThis, base.name) === base;
  if (isBuiltIn || Object.hasOwn(base, Symbol.hasInstance) || !Object.isExtensible(base)) return;
  Object.defineProperty(base, Symbol.hasInstance, {
    configurable: true,
    value(this: ErrorClass, candidate: object): boolean {
      if (ofUnknownClass.has(candidate)) giveClass(candidate, this);
      return (Reflect.getPrototypeOf(base) as ErrorClass)[Symbol.hasInstance].call(this, candidate);
    },
  });
}

/** Puts the class in the place of the stand-in that has its name and its ancestors, if there is one. */
function giveClass(refusal: object, type: ErrorClass): void {
  const prototype = type.prototype as object;
  const wanted = [prototype, ...prototypesOf(prototype)];
  const chain = [refusal, ...prototypesOf(refusal)];
  const [heir, ...links] = chain.slice(-wanted.length - 1);
  const fits = (link: object, index: number): boolean =>
    link === wanted[index] ||
    (isStandIn(link) && link.constructor.name === wanted[index]!.constructor.name);
  if (links.length === wanted.length && links.every(fits)) Reflect.setPrototypeOf(heir!, prototype);
}
