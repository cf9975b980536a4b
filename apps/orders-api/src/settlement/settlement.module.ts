import { Module } from '@nestjs/common';
import { BatchModule } from 'nestjs-async/batch';
import { Database } from '../database/database.js';
import { Settings } from '../settings/settings.js';
import { OrderDays } from './order-days.js';
import { SettlementJob } from './settlement.job.js';

/** The batch job, without its schedule, so that `npm run settle` can use it too. */
@Module({
  imports: [
    BatchModule.forRootAsync({
      inject: [Database, Settings],
      useFactory: ({ driver }: Database, { LEASE }: Settings) => ({
        database: driver,
        lease: LEASE,
      }),
    }),
  ],
  providers: [SettlementJob, OrderDays],
  exports: [OrderDays],
})
export class SettlementModule {}
