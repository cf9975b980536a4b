import type { InjectionToken, Provider, Type } from '@nestjs/common';

// The undocumented parts of Nest 11 and 12 that this folder relies on, and nothing more.

/** Holds a provider's instance for one scope. */
export interface InstanceSlot {
  instance: unknown;
  readonly isResolved?: boolean;
}

export interface InstanceWrapper {
  readonly token: InjectionToken;
  readonly name: unknown;
  /** The class, the factory function, or null for a value. */
  readonly metatype: Type | null;
  /** Set for a factory only. */
  readonly inject?: unknown[] | null;
  readonly isAlias: boolean;
  readonly isTransient: boolean;
  readonly instance: unknown;
  readonly host: NestModule;
  isDependencyTreeStatic(): boolean;
  /** What Nest resolved for each parameter of the constructor or the factory. */
  getCtorMetadata(): (InstanceWrapper | undefined)[] | undefined;
  getPropertiesMetadata(): { key: string | symbol; wrapper: InstanceWrapper }[] | undefined;
  getInstanceByContextId(this: InstanceWrapper, contextId: object, inquirer?: string): InstanceSlot;
}

export type Wrappers = Map<unknown, InstanceWrapper>;

export interface NestModule {
  readonly metatype: Type;
  readonly container: { getModules(): Map<string, NestModule> };
  readonly providers: Wrappers;
  readonly controllers: Wrappers;
  readonly injectables: Wrappers;
  readonly middlewares: Wrappers;
  readonly imports: Set<NestModule>;
  readonly exports: Set<unknown>;
  /** Init hooks run from the greatest distance to the least, and shutdown hooks the other way. */
  distance: number;
  /** From Nest 12.8 this goes before `distance`, and global modules have a high one. */
  hooksPriority?: number;
  addProvider(provider: Provider): unknown;
}

export function collectionsOf(module: NestModule): Wrappers[] {
  return [module.providers, module.controllers, module.injectables, module.middlewares];
}

export function isSingleton(wrapper: InstanceWrapper): boolean {
  return wrapper.isDependencyTreeStatic() && !wrapper.isTransient;
}

/** The class that Nest will instantiate, or `undefined` for a factory or a value. */
export function classOf({ metatype, inject }: InstanceWrapper): Type | undefined {
  return !inject && metatype?.prototype ? metatype : undefined;
}

/** The tokens that a provider cannot do without. */
export function requiredTokensOf(wrapper: InstanceWrapper): unknown[] {
  const type = classOf(wrapper);
  if (!type) return wrapper.inject ?? [];
  const read = <Item>(key: string): Item[] => (Reflect.getMetadata(key, type) ?? []) as Item[];
  const parameters = read<{ index: number; param: unknown }>('self:paramtypes')
    .filter(({ index }) => !read('optional:paramtypes').includes(index))
    .map(({ param }) => param);
  const properties = read<{ key: unknown; type: unknown }>('self:properties_metadata')
    .filter(({ key }) => !read('optional:properties_metadata').includes(key))
    .map((property) => property.type);
  return [...parameters, ...properties];
}
