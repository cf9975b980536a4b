import type { FactoryProvider, Type } from '@nestjs/common';
import { ContextIdFactory, ModuleRef } from '@nestjs/core';
import { layoutOf, layoutOfInstance, type ClassLayout } from '../method/class-layout.js';
import { AsyncConfigurationError } from '../options/configuration-error.js';
import { processWide } from '../process-wide.js';
import type { DiscoveredProvider } from '../seams/methods.js';
import { areInterchangeable } from './dependencies.js';
import { isBeingBuilt, modulesLoadedWith } from './lazy-modules.js';
import { detachListeners, detachSchedules } from './nest-callers.js';
import type { EventSubscribersLoader, ScheduleExplorer } from './nest-callers.js';
import { classOf, collectionsOf, isSingleton, requiredTokensOf } from './nest-internals.js';
import type { InstanceWrapper, NestModule } from './nest-internals.js';
import { installProxies } from './proxy-installer.js';

export interface ProviderEntry extends DiscoveredProvider {
  /** The same object in each scan. */
  readonly wrapper: InstanceWrapper;
  readonly layout: ClassLayout;
  /** False for guards, pipes, interceptors and middleware, which only Nest may instantiate. */
  readonly isResolvable: boolean;
  /** Whether this is the same instance, or the same token with the same dependencies. */
  repeats(other: ProviderEntry): boolean;
}

const claimed = processWide('claimed-containers', () => new WeakSet<object>());

/** One application's container. The rest of the library reaches Nest's internals only here. */
export class NestContainer {
  readonly #host: NestModule;
  readonly #modules: Map<string, NestModule>;

  constructor(host: NestModule) {
    this.#host = host;
    this.#modules = this.#host.container.getModules();
    if (claimed.has(this.#modules)) {
      throw new AsyncConfigurationError(
        'AsyncModule.forRoot() or forRootAsync() is imported twice. It is global: ' +
          'keep one, in the root module, and list every executor there.',
      );
    }
    claimed.add(this.#modules);
  }

  provides(token: symbol): boolean {
    return [...this.#modules.values()].some(({ providers }) => providers.has(token));
  }

  installProxies(wrap: (value: unknown) => unknown): void {
    installProxies(this.#modules, wrap);
  }

  /** The outer module starts first and stops last. The inner one starts last and stops first. */
  orderHooks(outer: Type, inner: Type): void {
    for (const module of this.#modules.values()) {
      if (module.metatype === outer) module.hooksPriority = module.distance = Infinity;
      if (module.metatype === inner) module.hooksPriority = module.distance = -1;
    }
  }

  /** Adds a global provider whose token was not known when Nest scanned the modules. */
  provideLate(token: string, value: unknown): void {
    if (this.#host.providers.has(token)) return;
    this.#host.addProvider({ provide: token, useValue: value });
    this.#host.exports.add(token);
  }

  detachNestCallers(): void {
    const decorated = [...this.decoratedProviders()];
    const singletons = new Set(decorated.map(({ singleton }) => singleton));
    // By name, because these packages may not be installed.
    for (const { name, instance } of this.#wrappers()) {
      if (name === 'ScheduleExplorer') detachSchedules(instance as ScheduleExplorer);
      if (name === 'EventSubscribersLoader') {
        detachListeners(instance as EventSubscribersLoader, singletons);
      }
    }
  }

  *dependencies(): Generator<{ consumer: string; token: unknown }> {
    for (const wrapper of this.#wrappers()) {
      const consumer = String(wrapper.name);
      for (const token of requiredTokensOf(wrapper)) yield { consumer, token };
    }
  }

  /** @param lazyModule limits them to what that lazy module has brought */
  *decoratedProviders(lazyModule?: ModuleRef): Generator<ProviderEntry> {
    const modules = lazyModule && modulesLoadedWith(lazyModule, this.#modules.values());
    for (const wrapper of this.#wrappers(modules)) {
      if (wrapper.isAlias || (lazyModule && isBeingBuilt(wrapper))) continue;
      const type = classOf(wrapper) ?? promisedClassOf(wrapper);
      const layout = type ? layoutOf(type.prototype as object) : layoutOfInstance(wrapper.instance);
      if (layout) yield entryFor(wrapper, layout);
    }
  }

  *#wrappers(modules: Iterable<NestModule> = this.#modules.values()): Generator<InstanceWrapper> {
    for (const module of modules) {
      for (const wrappers of collectionsOf(module)) yield* wrappers.values();
    }
  }
}

/**
 * Nest runs a factory that injects nothing before any provider reads a dependency, and calls it
 * with the provider's own wrapper as `this`. Anything later could not hand out proxies in time.
 */
export function earlyProvider(
  provide: symbol,
  create: (container: NestContainer) => unknown,
): FactoryProvider {
  return {
    provide,
    useFactory(this: InstanceWrapper): unknown {
      return create(new NestContainer(this.host));
    },
  };
}

/** A factory in request or transient scope has made nothing at boot. Its token may say what it will. */
function promisedClassOf(wrapper: InstanceWrapper): Type | undefined {
  const { token } = wrapper;
  const isClass = typeof token === 'function' && token.prototype !== undefined;
  return isClass && !isSingleton(wrapper) ? (token as Type) : undefined;
}

function entryFor(wrapper: InstanceWrapper, layout: ClassLayout): ProviderEntry {
  const { token, host } = wrapper;
  const singleton = isSingleton(wrapper) ? (wrapper.instance as object) : undefined;
  return {
    wrapper,
    layout,
    singleton,
    type: layout.prototype.constructor as Type<object>,
    isResolvable: host.providers.get(token) === wrapper || host.controllers.get(token) === wrapper,
    repeats: (other) =>
      (singleton !== undefined && singleton === other.singleton) ||
      (token === other.wrapper.token && areInterchangeable(wrapper, other.wrapper)),
    async resolve(request = {}) {
      if (singleton) return singleton;
      const moduleRef = host.providers.get(ModuleRef)?.instance as ModuleRef;
      const scope = ContextIdFactory.create();
      moduleRef.registerRequestByContextId(request, scope);
      return moduleRef.resolve<object>(token, scope);
    },
  };
}
