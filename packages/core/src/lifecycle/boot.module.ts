import { Module, type OnApplicationShutdown, type OnModuleInit } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { Runtime } from '../runtime.js';
import { processHooks } from './process-hooks.js';

/** Its hooks run first at boot and last at shutdown, around those of every other module. */
@Module({})
export class AsyncBootModule implements OnModuleInit, OnApplicationShutdown {
  constructor(
    private readonly runtime: Runtime,
    private readonly lazyModules: LazyModuleLoader,
  ) {}

  async onModuleInit(): Promise<void> {
    const { lifecycle } = this.runtime;
    await lifecycle.closeIfFails(() => {
      this.runtime.wire();
      this.#scanAfterLazyLoads();
      return lifecycle.init();
    });
    processHooks.add(lifecycle);
  }

  async onApplicationShutdown(): Promise<void> {
    await this.runtime.lifecycle.close();
    processHooks.remove(this.runtime.lifecycle);
    this.#guardLaterCalls();
  }

  /** A task that is submitted from now on is still reported if the process ends under it. */
  #guardLaterCalls(): void {
    const { events, lifecycle } = this.runtime;
    const leave = events.observe({
      onEvent: ({ type }) => {
        if (type !== 'submitted') return;
        leave();
        processHooks.add(lifecycle);
        void this.runtime.idle().then(() => {
          processHooks.remove(lifecycle);
          this.#guardLaterCalls();
        });
      },
    });
  }

  /** Nest calls no hook for a lazy module. */
  #scanAfterLazyLoads(): void {
    const load = this.lazyModules.load.bind(this.lazyModules);
    let loading = 0;
    this.lazyModules.load = async (...args) => {
      loading++;
      const moduleRef = await load(...args).finally(() => loading--);
      // Another load that is under way has providers that are not built yet; it will scan.
      if (loading === 0) this.runtime.discovery.scan();
      return moduleRef;
    };
  }
}
