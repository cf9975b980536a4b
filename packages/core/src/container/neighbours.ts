import type { ModulesContainer } from '@nestjs/core';
import type { NestModule } from './nest-internals.js';

/** What shutdown and the bridges need to know about the application's other providers. */
export class Neighbours {
  readonly #modules: Map<string, NestModule>;

  constructor(modules: ModulesContainer) {
    this.#modules = modules as unknown as Map<string, NestModule>;
  }

  /** By the name of the token, because the package that has the token may not be installed. */
  named<Instance>(name: RegExp): Instance[] {
    const instances = [...this.#modules.values()]
      .flatMap(({ providers }) => [...providers.values()])
      .filter(({ token }) => name.test(typeof token === 'function' ? token.name : String(token)))
      .map(({ instance }) => instance as Instance);
    return [...new Set(instances)].filter(Boolean);
  }

  /** Whether a class other than ours has that hook, in which Terminus and others go on serving. */
  hasBeforeShutdownHook(ours: readonly unknown[]): boolean {
    return [...this.#modules.values()]
      .flatMap(({ providers, controllers }) => [...providers.values(), ...controllers.values()])
      .some(({ metatype }) => {
        const prototype = metatype?.prototype as object | undefined;
        return prototype && 'beforeApplicationShutdown' in prototype && !ours.includes(metatype);
      });
  }
}
