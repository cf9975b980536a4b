import { Module, type DynamicModule, type Type } from '@nestjs/common';
import { defineCompanion, listOf } from 'nestjs-async/internal';
import { TransactionTrackingModule } from 'nestjs-async/transactions';
import { DurableJobs } from './durable-jobs.js';
import { readSettings, type DurableModuleOptions } from './durable-options.js';
import { DurableRuntime } from './durable-runtime.js';
import { producerOf } from './enqueue/producers.js';
import { StoredSchedules } from './stored-schedules.js';

declare module 'nestjs-async/extension' {
  interface OfferMap {
    durable: Pick<
      DurableRuntime,
      'jobs' | 'schedules' | 'workflows' | 'runDue' | 'fastForward' | 'clear'
    >;
  }
}

@Module({})
class DurableProducersModule {}

/** Global. Import it once, with `forRoot` or `forRootAsync`. */
@Module({ imports: [TransactionTrackingModule] })
export class DurableModule extends defineCompanion<DurableModuleOptions>({
  name: 'DurableModule',
  needs: 'database',
  parts: [
    [DurableJobs, ({ jobs }: DurableRuntime) => jobs],
    [StoredSchedules, ({ schedules }: DurableRuntime) => schedules],
  ],
  async create(runtime, options) {
    const durable = await DurableRuntime.open(runtime, readSettings(options));
    runtime.offers.add('durable', durable);
    return durable;
  },
}) {
  /**
   * Provides these classes for storing their jobs only. They are not constructed, so their
   * dependencies need not be there, and this process claims none of their jobs.
   */
  static forProducers(classes: readonly Type<object>[]): DynamicModule {
    const providers = listOf(producerOf)(classes, 'DurableModule.forProducers');
    return { module: DurableProducersModule, providers, exports: providers };
  }
}
