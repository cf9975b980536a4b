import { Module } from '@nestjs/common';
import type {
  BeforeApplicationShutdown,
  OnApplicationBootstrap,
  OnApplicationShutdown,
  OnModuleDestroy,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { Neighbours } from '../container/neighbours.js';
import { Runtime } from '../runtime.js';
import { AsyncBootModule } from './boot.module.js';

/**
 * Its hooks run last at boot, and first in each phase of shutdown. So tasks are drained before any
 * module closes its database, and again after each phase that may have submitted more.
 */
@Module({})
export class AsyncShutdownModule
  implements
    OnApplicationBootstrap,
    OnModuleDestroy,
    BeforeApplicationShutdown,
    OnApplicationShutdown
{
  constructor(
    private readonly runtime: Runtime,
    private readonly modules: ModulesContainer,
  ) {}

  async onApplicationBootstrap(): Promise<void> {
    const { lifecycle, isPassive } = this.runtime;
    if (!isPassive) await lifecycle.closeIfFails(() => lifecycle.start());
  }

  onModuleDestroy(): Promise<void> {
    const ours = [AsyncBootModule, AsyncShutdownModule];
    const hasGracePeriod = new Neighbours(this.modules).hasBeforeShutdownHook(ours);
    return this.runtime.lifecycle.shutdown().stop({ hasGracePeriod });
  }

  beforeApplicationShutdown(): Promise<void> {
    return this.runtime.lifecycle.shutdown().afterDestroyHooks();
  }

  onApplicationShutdown(): Promise<void> {
    return this.runtime.lifecycle.shutdown().afterServersClosed();
  }
}
