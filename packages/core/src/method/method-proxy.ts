import type { MethodKey } from './annotation.js';
import { currentDiverter } from './call-diverter.js';
import { isDivertible, layoutOfInstance, type ClassLayout } from './class-layout.js';
import { methodsOf, type DecoratedMethod } from './decorated-method.js';
import { methodBehind, registerProxy, registerWrapper, unwrap } from './proxy-registry.js';

type AnyFunction = (this: unknown, ...args: unknown[]) => unknown;

export type CallHandler = (target: object, args: unknown[]) => Promise<unknown>;

/** Makes the proxies of one application. */
export class ProxyFactory {
  readonly #proxies = new WeakMap<object, object>();

  constructor(private readonly handlerFor: (method: DecoratedMethod) => CallHandler) {}

  /** A proxy if the value has methods to intercept, and otherwise the value itself. */
  wrap(value: unknown): unknown {
    const layout = layoutOfInstance(value);
    const target = value as object;
    if (!layout?.intercepted.size || unwrap(target) !== target) return value;
    let proxy = this.#proxies.get(target);
    if (!proxy) {
      proxy = this.#createProxy(target, layout);
      this.#proxies.set(target, proxy);
      registerProxy(proxy, target);
    }
    return proxy;
  }

  /**
   * Methods and accessors run with the raw instance as `this`. That keeps `#private` members
   * working, and it is why a call on `this` is not intercepted.
   */
  #createProxy(target: object, layout: ClassLayout): object {
    const wrappers = new Map<MethodKey, { original: unknown; wrapper: AnyFunction }>();

    const wrapMethod = (key: MethodKey, original: AnyFunction): AnyFunction => {
      const isIntercepted = layout.intercepted.has(key);
      // Not before it is needed, because wrong wiring makes this throw.
      const findMethod = (): DecoratedMethod => methodsOf(layout).find((each) => each.key === key)!;
      const createHandler = (): CallHandler => divertible(findMethod(), this.handlerFor);
      let handle: CallHandler | undefined;
      const wrapper = disguiseAs(original, function (this: unknown, ...args) {
        // `this` is the raw instance when a self-call comes through a spy.
        if (isIntercepted && this !== target) return (handle ??= createHandler())(target, args);
        const result = original.apply(this === proxy ? target : this, args);
        return result === target && this === proxy ? proxy : result;
      });
      if (isIntercepted) registerWrapper(wrapper, findMethod);
      return wrapper;
    };

    /** A spy in front of a step would be called by each replay, so the diverter comes first. */
    const divertField = (key: MethodKey, field: AnyFunction): AnyFunction => {
      const diverter = layout.intercepted.has(key) && currentDiverter();
      const method = diverter && methodsOf(layout).find((each) => each.key === key);
      if (!method || !method.marks.some(isDivertible)) return field;
      return (...args) => currentDiverter()?.call(method, target, args) ?? field.apply(proxy, args);
    };

    const proxy: object = new Proxy(target, {
      get: (_, key) => {
        const value = (target as Record<MethodKey, unknown>)[key];
        if (typeof value !== 'function') return value === target ? proxy : value;
        const cached = wrappers.get(key);
        if (cached?.original === value) return cached.wrapper;
        if (!isMethod(target, key, value as AnyFunction, layout))
          return divertField(key, value as AnyFunction);
        const wrapper = wrapMethod(key, value as AnyFunction);
        wrappers.set(key, { original: value, wrapper });
        return wrapper;
      },
      set: (_, key, value) => Reflect.set(target, key, value),
      // Vitest's spyOn takes the method from a descriptor, and would find the prototype's bare one.
      getOwnPropertyDescriptor: (_, key) => {
        const own = Reflect.getOwnPropertyDescriptor(target, key);
        if (own || !layout.methods.has(key) || !Object.isExtensible(target)) return own;
        return { value: Reflect.get(proxy, key) as unknown, writable: true, configurable: true };
      },
    });
    return proxy;
  }
}

/** The function, such as a spy, that has been put on an instance in the place of its method. */
export function replacementOf(instance: object, key: MethodKey): AnyFunction | undefined {
  const target = unwrap(instance);
  const field: unknown = Reflect.getOwnPropertyDescriptor(target, key)?.value;
  // A spy that has been restored leaves our own wrapper there.
  if (typeof field !== 'function' || methodBehind(field)) return undefined;
  const replacement = field as AnyFunction;
  if (isMethod(target, key, replacement, layoutOfInstance(target)!)) return undefined;
  return replacement.bind(target);
}

function divertible(
  method: DecoratedMethod,
  handlerFor: (method: DecoratedMethod) => CallHandler,
): CallHandler {
  const handle = handlerFor(method);
  return (target, args) => currentDiverter()?.call(method, target, args) ?? handle(target, args);
}

/** A function in a field, such as an arrow function or a spy, is handed out as it is. */
function isMethod(
  target: object,
  key: MethodKey,
  value: AnyFunction,
  layout: ClassLayout,
): boolean {
  if (!layout.methods.has(key)) return false;
  const field = Reflect.getOwnPropertyDescriptor(target, key);
  // `this.send = this.send.bind(this)` in a constructor must not switch `@Async` off.
  return !field || (field.configurable === true && value.name === `bound ${String(key)}`);
}

/** Nest finds routes, listeners and schedules by the metadata on the function that it is handed. */
function disguiseAs(original: AnyFunction, wrapper: AnyFunction): AnyFunction {
  Object.defineProperty(wrapper, 'name', { value: original.name });
  Object.defineProperty(wrapper, 'length', { value: original.length });
  for (const key of Reflect.getMetadataKeys(original)) {
    Reflect.defineMetadata(key, Reflect.getMetadata(key, original), wrapper);
  }
  return wrapper;
}
