import type { ErrorClass } from 'nestjs-async';
import type { TaskMethod } from 'nestjs-async/extension';
import { distanceTo, packThrown, rebuildThrown, RETRYABLE } from 'nestjs-async/internal';
import type { Thrown } from 'nestjs-async/internal';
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
  const prototypes = prototypesOf(error);
  const nearest = prototypes.findIndex((prototype) => !isStandIn(prototype));
  if (nearest > 0) recogniseSubclassesOf(prototypes[nearest]!.constructor);
  return error;
}

/** `rebuildThrown` makes one for a class that it does not know. Only its prototype has a parent. */
function isStandIn(prototype: object): boolean {
  const parent = Reflect.getPrototypeOf(prototype)!;
  const hasParentClass = Reflect.getPrototypeOf(prototype.constructor) !== Function.prototype;
  return !hasParentClass && parent !== Object.prototype && parent instanceof Object;
}

/**
 * `noRetryFor` may name only a base class, while the body asks `instanceof` of a subclass. No process
 * can find that class by its name, so the base class answers for its subclasses: the first question
 * hands us the class, and the error gets its real prototype.
 */
function recogniseSubclassesOf(base: object): void {
  const isBuiltIn = Reflect.get(globalThis, (base as ErrorClass).name) === base;
  if (isBuiltIn || Object.hasOwn(base, Symbol.hasInstance) || !Object.isExtensible(base)) return;
  const usual = (base as ErrorClass)[Symbol.hasInstance];
  Object.defineProperty(base, Symbol.hasInstance, {
    configurable: true,
    value(this: ErrorClass, candidate: unknown): boolean {
      if (usual.call(this, candidate)) return true;
      if (!usual.call(base, candidate)) return false;
      const chain = [candidate as object, ...prototypesOf(candidate as object)];
      const place = chain.findIndex(
        (link, index) => index > 0 && link.constructor.name === this.name && isStandIn(link),
      );
      return place > 0 && Reflect.setPrototypeOf(chain[place - 1]!, this.prototype as object);
    },
  });
}
