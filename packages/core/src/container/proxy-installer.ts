import type { Provider } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { STATIC_CONTEXT } from '@nestjs/core/injector/constants.js';
import { layoutOf } from '../method/class-layout.js';
import { unwrap } from '../method/proxy-registry.js';
import { classOf, collectionsOf } from './nest-internals.js';
import type { InstanceSlot, InstanceWrapper, NestModule } from './nest-internals.js';

const INSTANCE_OBSERVER = Symbol.for('nestjs-async:instance-observer');

type InstanceObserver = (instance: unknown) => void;

/**
 * List it among the providers of a module. `observe` then gets each instance of that application,
 * in every scope, before Nest injects it anywhere. It may get one instance several times.
 *
 * It is a value and not a seam of the runtime, because a companion that has to inject the runtime
 * is built too late for the application's first constructors.
 */
export function instanceObserver(observe: InstanceObserver): Provider {
  return { provide: INSTANCE_OBSERVER, useValue: observe };
}

/** Calls `visit` for each value in the map, now and whenever one is added. */
function watch<Key, Value>(map: Map<Key, Value>, visit: (value: Value) => void): void {
  map.forEach(visit);
  const set = map.set.bind(map);
  map.set = (key, value) => {
    visit(value);
    return set(key, value);
  };
}

/** What a factory or a value provides is known only once it is there. */
function mayNeedProxy(wrapper: InstanceWrapper): boolean {
  const type = classOf(wrapper);
  return !type || !!layoutOf(type.prototype as object)?.intercepted.size;
}

/**
 * Makes one application's container hand out `wrap(instance)` in place of each instance. Nest reads
 * and writes instances of every scope through a slot, so an accessor on the slot covers them all.
 * Only objects that belong to this application are changed.
 */
export function installProxies(
  modules: Map<string, NestModule>,
  wrap: (value: unknown) => unknown,
): void {
  const guardedSlots = new WeakSet<InstanceSlot>();
  const observers = new Set<InstanceObserver>();
  const announce = (instance: unknown): void => observers.forEach((observe) => observe(instance));

  function getGuardedSlot(this: InstanceWrapper, context: object, inquirer?: string): InstanceSlot {
    const inherited = Object.getPrototypeOf(this) as InstanceWrapper;
    const slot = inherited.getInstanceByContextId.call(this, context, inquirer);
    if (guardedSlots.has(slot)) return slot;
    guardedSlots.add(slot);
    const handOut = mayNeedProxy(this) ? wrap : (value: unknown) => value;
    let instance = handOut(slot.instance);
    let isBuilt = false;
    return Object.defineProperty(slot, 'instance', {
      enumerable: true,
      // Between building and resolving, Nest reads it once, for the `instrument` option. That proxy
      // must go inside ours: around it, it would send self-calls through us.
      get: () => (isBuilt && !slot.isResolved ? unwrap(instance as object) : instance),
      set: (value: unknown) => {
        isBuilt = true;
        announce(value);
        instance = handOut(value);
      },
    });
  }

  function observeWrapper(wrapper: InstanceWrapper): void {
    wrapper.getInstanceByContextId = getGuardedSlot;
    const slot = wrapper.getInstanceByContextId(STATIC_CONTEXT);
    // Until then, the slot of a class holds an empty object with that prototype.
    if (slot.isResolved) announce(unwrap(slot.instance as object));
  }

  function addObserver(observe: InstanceObserver): void {
    if (observers.has(observe)) return;
    observers.add(observe);
    for (const { providers } of modules.values()) providers.forEach(observeWrapper);
  }

  watch(modules, (module) => {
    for (const wrappers of collectionsOf(module)) {
      watch(wrappers, (wrapper) => {
        if (mayNeedProxy(wrapper)) wrapper.getInstanceByContextId = getGuardedSlot;
        if (wrappers !== module.providers) return;
        if (wrapper.token === INSTANCE_OBSERVER) addObserver(wrapper.instance as InstanceObserver);
        if (observers.size > 0) observeWrapper(wrapper);
      });
    }
    // `create` builds an instance that is in no slot.
    const moduleRef = module.providers.get(ModuleRef)?.instance as ModuleRef;
    const create = moduleRef.create.bind(moduleRef);
    moduleRef.create = async <Instance>(...args: Parameters<typeof create>) => {
      const instance: unknown = await create(...args);
      announce(instance);
      return wrap(instance) as Instance;
    };
  });
}
