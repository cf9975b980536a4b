import { ConfigurableModuleBuilder, Global, Module } from '@nestjs/common';
import type { ConfigurableModuleAsyncOptions, DynamicModule } from '@nestjs/common';
import type { InjectionToken } from '@nestjs/common';
import { AsyncRuntime, runtimeProvider } from '../async-runtime.js';
import { AsyncConfigurationError } from '../options/configuration-error.js';
import { differingKey } from '../options/same-data.js';

export interface CompanionDefinition<Options, Injected extends unknown[]> {
  /** The module's class, as errors name it: `'DurableModule'`. */
  readonly name: string;
  /** The application can inject the result of `create` by this token. */
  readonly provide?: InjectionToken;
  /** More tokens that the application can inject, each with its part of that result. */
  readonly parts?: readonly (readonly [InjectionToken, (created: never) => unknown])[];
  /** What `create` gets after the options. */
  readonly inject?: { [Index in keyof Injected]: InjectionToken };
  /** An option without which it cannot work, for the error about an import with no options. */
  readonly needs?: keyof Options & string;
  /** Calls `create` for each import, for a module whose options are meant to add up. */
  readonly addsUp?: boolean;
  create(runtime: AsyncRuntime, options: Options, ...injected: Injected): unknown;
}

export interface CompanionModule<Options> {
  new (): object;
  forRoot(
    ...options: Partial<Options> extends Options ? [options?: Options] : [options: Options]
  ): DynamicModule;
  forRootAsync(options: ConfigurableModuleAsyncOptions<Options>): DynamicModule;
}

/**
 * The base class of a companion's global module, with `forRoot` and `forRootAsync`. A second import
 * with the same options shares what the first one created. One with other options fails the boot.
 */
export function defineCompanion<Options extends object, Injected extends unknown[] = []>(
  definition: CompanionDefinition<Options, Injected>,
): CompanionModule<Options> {
  const { name, provide = Symbol(name), parts = [], inject = [] } = definition;
  const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } = new ConfigurableModuleBuilder<Options>()
    .setClassMethodName('forRoot')
    .build();

  function createOnce(runtime: AsyncRuntime, given?: Options, ...injected: Injected): unknown {
    const options = given ?? ({} as Options);
    if (definition.needs && Object.keys(options).length === 0) {
      throw new AsyncConfigurationError(
        `${name} is imported without options. It is global: import it once, as ` +
          `${name}.forRoot({ ${definition.needs} }) or with forRootAsync.`,
      );
    }
    const create = (): unknown => definition.create(runtime, options, ...injected);
    if (definition.addsUp) return create();
    const first = runtime.shared(name, () => ({ options, created: create() }));
    const different = differingKey(first.options, options);
    if (different === undefined) return first.created;
    throw new AsyncConfigurationError(
      `${name} is imported twice, with a different '${different}'. It is global: ` +
        `keep one ${name}.forRoot() or forRootAsync(), in the root module.`,
    );
  }

  @Global()
  @Module({
    providers: [
      runtimeProvider(name),
      {
        provide,
        inject: [AsyncRuntime, { token: MODULE_OPTIONS_TOKEN, optional: true }, ...inject],
        useFactory: createOnce,
      },
      ...parts.map(([token, useFactory]) => ({ provide: token, inject: [provide], useFactory })),
    ],
    exports: [provide, ...parts.map(([token]) => token)],
  })
  class Companion extends ConfigurableModuleClass {
    static override forRoot(options = {} as Options): DynamicModule {
      return super.forRoot(options);
    }
  }
  return Companion;
}
