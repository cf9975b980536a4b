import { ModuleRef, type LazyModuleLoader } from '@nestjs/core';
import { STATIC_CONTEXT } from '@nestjs/core/injector/constants.js';
import { isSingleton, type InstanceWrapper, type NestModule } from './nest-internals.js';

/** Nest calls no hook for a lazy module. An error of `onLoaded` fails that load, and no other. */
export function afterLazyLoads(
  loader: LazyModuleLoader,
  onLoaded: (moduleRef: ModuleRef) => void,
): void {
  const load = loader.load.bind(loader);
  loader.load = async (...args) => {
    const moduleRef = await load(...args);
    onLoaded(moduleRef);
    return moduleRef;
  };
}

/**
 * A lazy module and all that it imports. The container also holds the modules of loads that are
 * under way or have failed, whose providers are not built.
 */
export function modulesLoadedWith(
  moduleRef: ModuleRef,
  all: Iterable<NestModule>,
): Set<NestModule> {
  const isLoaded = ({ providers }: NestModule): boolean =>
    providers.get(ModuleRef)?.instance === moduleRef;
  const modules = new Set([...all].filter(isLoaded));
  for (const { imports } of modules) imports.forEach((imported) => modules.add(imported));
  return modules;
}

/** On Nest 11, a second load of a module can return while the first is still building it. */
export function isBeingBuilt(wrapper: InstanceWrapper): boolean {
  return isSingleton(wrapper) && !wrapper.getInstanceByContextId(STATIC_CONTEXT).isResolved;
}
