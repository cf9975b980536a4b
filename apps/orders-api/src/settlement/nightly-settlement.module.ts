import { Module } from '@nestjs/common';
import { NightlySettlement } from './nightly-settlement.js';
import { SettlementModule } from './settlement.module.js';

@Module({ imports: [SettlementModule], providers: [NightlySettlement] })
export class NightlySettlementModule {}
