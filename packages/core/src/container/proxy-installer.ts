import { ModuleRef } from '@nestjs/core';
import { layoutOf } from '../method/class-layout.js';
import { unwrap } from '../method/proxy-registry.js';
import { classOf, collectionsOf } from './nest-internals.js';
import type { InstanceSlot, InstanceWrapper, NestModule } from './nest-internals.js';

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

  function getGuardedSlot(this: InstanceWrapper, context: object, inquirer?: string): InstanceSlot {
    const inherited = Object.getPrototypeOf(this) as InstanceWrapper;
    const slot = inherited.getInstanceByContextId.call(this, context, inquirer);
    if (guardedSlots.has(slot)) return slot;
    guardedSlots.add(slot);
    let instance = wrap(slot.instance);
    let isBuilt = false;
    return Object.defineProperty(slot, 'instance', {
      enumerable: true,
      // Between building and resolving, Nest reads it once, for the `instrument` option. That proxy
      // must go inside ours: around it, it would send self-calls through us.
      get: () => (isBuilt && !slot.isResolved ? unwrap(instance as object) : instance),
      set: (value: unknown) => {
        isBuilt = true;
        instance = wrap(value);
      },
    });
  }

  watch(modules, (module) => {
    for (const wrappers of collectionsOf(module)) {
      watch(wrappers, (wrapper) => {
        if (mayNeedProxy(wrapper)) wrapper.getInstanceByContextId = getGuardedSlot;
      });
    }
    // `create` builds an instance that is in no slot.
    const moduleRef = module.providers.get(ModuleRef)?.instance as ModuleRef;
    const create = moduleRef.create.bind(moduleRef);
    moduleRef.create = async <Instance>(...args: Parameters<typeof create>) =>
      wrap(await create(...args)) as Instance;
  });
}
