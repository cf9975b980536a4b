import { Module } from '@nestjs/common';
import { OrderDays } from './order-days.js';
import { SettlementJob } from './settlement.job.js';

/** The batch job, without its schedule, so that `npm run settle` can use it too. */
@Module({ providers: [SettlementJob, OrderDays], exports: [OrderDays] })
export class SettlementModule {}
