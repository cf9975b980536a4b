import { processWide } from '../process-wide.js';
import type { TaskMethod } from '../seams/methods.js';
import { layoutOfInstance } from './class-layout.js';

const targets = processWide('proxy-targets', () => new WeakMap<object, object>());
const proxies = processWide('proxies', () => new WeakMap<object, object>());
const methods = processWide('proxy-methods', () => new WeakMap<object, () => TaskMethod>());

export function registerProxy(proxy: object, target: object): void {
  targets.set(proxy, target);
  proxies.set(target, proxy);
}

export function registerWrapper(wrapper: object, findMethod: () => TaskMethod): void {
  methods.set(wrapper, findMethod);
}

/** The instance behind a proxy of ours. Any other object comes back as it is. */
export function unwrap<Instance extends object>(instance: Instance): Instance {
  return (targets.get(instance) as Instance | undefined) ?? instance;
}

/** The intercepted method behind a function that was read from an injected reference. */
export function methodBehind(wrapper: unknown): TaskMethod | undefined {
  return methods.get(wrapper as object)?.();
}

/**
 * The reference that dependency injection hands out for an instance. `proxyOf(this).send()` honours
 * the decorators of `send`, which `this.send()` bypasses.
 *
 * On an instance that Nest did not build, as in a unit test, the method runs directly.
 */
export function proxyOf<Instance extends object>(instance: Instance): Instance {
  const proxy = proxies.get(instance) as Instance | undefined;
  if (proxy) return proxy;
  const intercepted = layoutOfInstance(instance)?.intercepted;
  if (targets.has(instance) || !intercepted?.size) return instance;

  // This may be the constructor asking. Nest makes the proxy only when that has returned.
  const read = (key: string | symbol): unknown => {
    const owner = proxies.get(instance) ?? instance;
    const value: unknown = Reflect.get(owner, key);
    return owner === instance && typeof value === 'function' ? value.bind(instance) : value;
  };
  return new Proxy(instance, {
    get: (_, key) =>
      proxies.has(instance) || !intercepted.has(key)
        ? read(key)
        : (...args: unknown[]) =>
            afterConstructor(() => (read(key) as (...args: unknown[]) => unknown)(...args)),
    set: (_, key, value) => Reflect.set(instance, key, value),
  });
}

/** Makes the call a microtask later. An unawaited failure is then reported as any other call's. */
function afterConstructor(call: () => unknown): Promise<unknown> {
  // In a list, because resolving with the call itself would count as awaiting it.
  const made = Promise.resolve().then(() => [call()]);
  const outcome = (): Promise<unknown> => made.then(([result]) => result);
  return {
    then: (...handlers) => outcome().then(...handlers),
    catch: (handler) => outcome().catch(handler),
    finally: (handler) => outcome().finally(handler),
  } as Promise<unknown>;
}
