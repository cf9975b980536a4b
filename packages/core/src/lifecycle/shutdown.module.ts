import { Module } from '@nestjs/common';
import type {
  BeforeApplicationShutdown,
  OnApplicationBootstrap,
  OnApplicationShutdown,
  OnModuleDestroy,
} from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { Runtime } from '../runtime.js';
import { HttpIntake } from './http-intake.js';
import { MessageIntake } from './message-intake.js';
import { RequestInterceptor } from './request.interceptor.js';

/**
 * Its hooks run last at boot, and first in each phase of shutdown. So tasks are drained before any
 * module closes its database, and again after each phase whose hooks may have submitted more.
 */
@Module({
  providers: [
    HttpIntake,
    MessageIntake,
    { provide: APP_INTERCEPTOR, useClass: RequestInterceptor },
  ],
})
export class AsyncShutdownModule
  implements
    OnApplicationBootstrap,
    OnModuleDestroy,
    BeforeApplicationShutdown,
    OnApplicationShutdown
{
  constructor(private readonly runtime: Runtime) {}

  async onApplicationBootstrap(): Promise<void> {
    const { lifecycle, isPassive } = this.runtime;
    if (!isPassive) await lifecycle.closeIfFails(() => lifecycle.start());
  }

  onModuleDestroy(): Promise<void> {
    return this.runtime.lifecycle.stop();
  }

  beforeApplicationShutdown(): Promise<void> {
    return this.runtime.lifecycle.stop();
  }

  onApplicationShutdown(): Promise<void> {
    return this.runtime.lifecycle.stop();
  }
}
