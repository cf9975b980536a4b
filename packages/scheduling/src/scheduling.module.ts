import { Module } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { defineCompanion } from 'nestjs-async/internal';
import { NodeScheduler } from './node-scheduler.js';
import { RegistryBridge } from './registry-bridge.js';
import { Scheduler } from './scheduler.js';
import { readModuleOptions, type SchedulingModuleOptions } from './scheduling-options.js';

/** Global. Import it once, with `forRoot` or `forRootAsync`. */
@Module({})
export class SchedulingModule extends defineCompanion<SchedulingModuleOptions, [ModulesContainer]>({
  name: 'SchedulingModule',
  provide: Scheduler,
  inject: [ModulesContainer],
  create(runtime, options, modules) {
    const bridge = new RegistryBridge(modules);
    return new NodeScheduler(runtime, readModuleOptions(options), bridge);
  },
}) {}
