import { Module, type DynamicModule } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { AsyncRuntime } from 'nestjs-async/extension';
import { loadPeer, runtimeProvider } from 'nestjs-async/internal';
import { ListenerRegistrar } from './listener-registrar.js';

const NAME = 'TransactionalEventsModule';

async function createRegistrar(
  runtime: AsyncRuntime,
  moduleRef: ModuleRef,
): Promise<ListenerRegistrar> {
  const { EventEmitter2 } = await loadPeer(
    NAME,
    '@nestjs/event-emitter (on Nest 11: @nestjs/event-emitter@3)',
    () => import('@nestjs/event-emitter'),
  );
  return new ListenerRegistrar(runtime, moduleRef, EventEmitter2);
}

/** Static, so that Nest builds it once however often `forRoot` is called. */
@Module({
  providers: [
    runtimeProvider(NAME),
    { provide: ListenerRegistrar, inject: [AsyncRuntime, ModuleRef], useFactory: createRegistrar },
  ],
})
class TransactionalListenersModule {}

/** Makes `@TransactionalEventListener` work. It needs `EventEmitterModule.forRoot()`. */
@Module({ imports: [TransactionalListenersModule] })
export class TransactionalEventsModule {
  static forRoot(): DynamicModule {
    return { module: TransactionalEventsModule, global: true };
  }
}
