import type { DynamicModule, FactoryProvider, ForwardReference, Type } from '@nestjs/common';
import { ASYNC_RUNTIME } from 'nestjs-async/internal';

type NestModule = Type | DynamicModule;

type Exports = { default?: unknown } | undefined;

export async function loadEntryModule(entry: string): Promise<NestModule> {
  const { default: exported } = (await import(entry)) as NonNullable<Exports>;
  // To an ES module, the whole `exports` of a CommonJS file is its default export.
  const module = (await ((exported as Exports)?.default ?? exported)) as NestModule | undefined;
  if (typeof module === 'function' || typeof module?.module === 'function') return module;
  throw new Error('Its default export is not a Nest module. Add: export default YourModule;');
}

/** Whether `AsyncModule.forRoot()` or `forRootAsync()` is imported anywhere below `imported`. */
export async function providesRuntime(
  imported: unknown,
  seen = new Set<unknown>(),
): Promise<boolean> {
  const module = (await imported) as Type | Partial<DynamicModule & ForwardReference> | undefined;
  if (!module || seen.has(module)) return false;
  seen.add(module);

  let children: unknown[];
  if (typeof module === 'function') {
    children = (Reflect.getMetadata('imports', module) as unknown[] | undefined) ?? [];
  } else if (module.forwardRef) {
    children = [(module.forwardRef as () => unknown)()];
  } else {
    const providers = (module.providers ?? []) as (FactoryProvider | undefined)[];
    if (providers.some((provider) => provider?.provide === ASYNC_RUNTIME)) return true;
    children = [module.module, ...(module.imports ?? [])];
  }
  for (const child of children) if (await providesRuntime(child, seen)) return true;
  return false;
}
