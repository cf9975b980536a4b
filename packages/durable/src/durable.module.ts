import { Module } from '@nestjs/common';
import { defineCompanion } from 'nestjs-async/internal';
import { TransactionTrackingModule } from 'nestjs-async/transactions';
import { DurableJobs } from './durable-jobs.js';
import { readSettings, type DurableModuleOptions } from './durable-options.js';
import { DurableRuntime } from './durable-runtime.js';
import { StoredSchedules } from './stored-schedules.js';

declare module 'nestjs-async/extension' {
  interface OfferMap {
    durable: Pick<DurableRuntime, 'jobs' | 'schedules' | 'runDue' | 'fastForward' | 'clear'>;
  }
}

/** Global. Import it once, with `forRoot` or `forRootAsync`. */
@Module({ imports: [TransactionTrackingModule] })
export class DurableModule extends defineCompanion<DurableModuleOptions>({
  name: 'DurableModule',
  parts: [
    [DurableJobs, ({ jobs }: DurableRuntime) => jobs],
    [StoredSchedules, ({ schedules }: DurableRuntime) => schedules],
  ],
  async create(runtime, options) {
    const durable = await DurableRuntime.open(runtime, readSettings(options));
    runtime.offers.add('durable', durable);
    return durable;
  },
}) {}
