import { Module } from '@nestjs/common';
import type {
  BeforeApplicationShutdown,
  OnApplicationShutdown,
  OnModuleInit,
} from '@nestjs/common';
import { APP_INTERCEPTOR, ApplicationConfig, HttpAdapterHost } from '@nestjs/core';
import { LazyModuleLoader, ModulesContainer } from '@nestjs/core';
import { bridgeMikroOrm } from '../bridges/mikro-orm.js';
import { bridgeI18n } from '../bridges/nestjs-i18n.js';
import { HttpServer } from '../container/http-server.js';
import { afterLazyLoads } from '../container/lazy-modules.js';
import { surroundGatewayHandlers } from '../container/message-handlers.js';
import { surroundMicroserviceHandlers } from '../container/message-handlers.js';
import { Neighbours } from '../container/neighbours.js';
import { Runtime } from '../runtime.js';
import { watchBusy } from './busy-watch.js';
import { HttpIntake } from './http-intake.js';
import { followMessages } from './message-intake.js';
import { processHooks, type HookedApplication } from './process-hooks.js';
import { RequestInterceptor } from './request.interceptor.js';

/** Its hooks run first at boot, and last in each phase of shutdown. */
@Module({
  providers: [
    {
      provide: HttpIntake,
      inject: [Runtime, HttpAdapterHost],
      useFactory: ({ lifecycle }: Runtime, host: HttpAdapterHost) =>
        new HttpIntake(new HttpServer(host), lifecycle.requests),
    },
    {
      provide: APP_INTERCEPTOR,
      inject: [Runtime, HttpIntake, HttpAdapterHost],
      useFactory: ({ lifecycle }: Runtime, intake: HttpIntake, host: HttpAdapterHost) =>
        new RequestInterceptor(lifecycle.requests, intake, host),
    },
  ],
})
export class AsyncBootModule
  implements OnModuleInit, BeforeApplicationShutdown, OnApplicationShutdown
{
  #isClosed = false;
  readonly #hooked: HookedApplication = {
    close: () => {
      this.http.closeServer();
      return this.runtime.lifecycle.shutdown().close();
    },
    abandon: (reason) => this.runtime.lifecycle.abandon(reason),
  };

  constructor(
    private readonly runtime: Runtime,
    private readonly http: HttpIntake,
    private readonly modules: ModulesContainer,
    private readonly config: ApplicationConfig,
    private readonly lazyModules: LazyModuleLoader,
  ) {
    runtime.lifecycle.add(http);
    surroundMicroserviceHandlers(modules, followMessages(runtime.lifecycle.requests));
  }

  async onModuleInit(): Promise<void> {
    const { runtime } = this;
    const { lifecycle } = runtime;
    await lifecycle.closeIfFails(async () => {
      const neighbours = new Neighbours(this.modules);
      await bridgeI18n(neighbours, runtime.contexts);
      await bridgeMikroOrm(neighbours, runtime);
      runtime.wire();
      afterLazyLoads(this.lazyModules, (moduleRef) => runtime.discovery.scan(moduleRef));
      surroundGatewayHandlers(this.config, followMessages(lifecycle.requests));
      await lifecycle.init();
    });
    processHooks.add(this.#hooked);
    watchBusy(
      runtime,
      lifecycle.requests,
      () => this.#hasWork,
      (isBusy) => this.#guard(isBusy),
    );
  }

  beforeApplicationShutdown(): void {
    this.http.watchResponses(this.runtime.lifecycle.shutdown().beforeServersClose());
  }

  async onApplicationShutdown(signal?: string): Promise<void> {
    const { lifecycle } = this.runtime;
    await lifecycle.shutdown().close();
    // Nest raises the signal again now, and the process ends with no 'exit' event.
    if (signal) lifecycle.abandon(`the process ended by ${signal}`);
    this.#isClosed = true;
    this.#guard(!signal && this.#hasWork);
  }

  /** What shutdown has abandoned may run on for ever, and is already reported. */
  get #hasWork(): boolean {
    const { isIdle, lifecycle, executors } = this.runtime;
    if (!this.#isClosed) return !isIdle || lifecycle.requests.snapshot()().length > 0;
    return executors
      .all()
      .some(
        (it) => it.stats().queued > 0 || it.activeTasks().some(({ signal }) => !signal.aborted),
      );
  }

  /** A call that is made after shutdown is still reported if the process ends under it. */
  #guard(isBusy: boolean): void {
    if (this.#isClosed && !isBusy) return processHooks.remove(this.#hooked);
    processHooks.add(this.#hooked);
    processHooks.setBusy(this.#hooked, isBusy);
  }
}
