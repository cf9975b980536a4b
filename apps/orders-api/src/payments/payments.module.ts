import { Module } from '@nestjs/common';
import { GatewayModule } from '../gateway/gateway.module.js';
import { Payments } from './payments.js';

@Module({ imports: [GatewayModule], providers: [Payments], exports: [Payments] })
export class PaymentsModule {}
