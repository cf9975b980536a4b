import { Module } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { defineCompanion, loadPeer } from 'nestjs-async/internal';
import { ListenerRegistrar } from './listener-registrar.js';
import { TransactionTrackingModule } from './transaction-tracking.module.js';

const NAME = 'TransactionalEventsModule';

/** Makes `@TransactionalEventListener` work. It needs `EventEmitterModule.forRoot()`. */
@Module({ imports: [TransactionTrackingModule] })
export class TransactionalEventsModule extends defineCompanion<object, [ModuleRef]>({
  name: NAME,
  inject: [ModuleRef],
  async create(runtime, _options, moduleRef) {
    const { EventEmitter2 } = await loadPeer(
      NAME,
      '@nestjs/event-emitter',
      () => import('@nestjs/event-emitter'),
    );
    return new ListenerRegistrar(runtime, moduleRef, EventEmitter2);
  },
}) {}
