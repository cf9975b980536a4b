import { Module } from '@nestjs/common';
import { OrdersModule } from '../orders/orders.module.js';
import { SettlementModule } from '../settlement/settlement.module.js';
import { LabController } from './lab.controller.js';
import { LoadGenerator } from './load-generator.js';
import { PolicyTrial } from './policy-trial.js';
import { Suppliers } from './suppliers.js';
import { WorkerProbe } from './worker-probe.js';

@Module({
  imports: [OrdersModule, SettlementModule],
  controllers: [LabController],
  providers: [WorkerProbe, PolicyTrial, Suppliers, LoadGenerator],
})
export class LabModule {}
