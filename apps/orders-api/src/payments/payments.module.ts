import { Module } from '@nestjs/common';
import { GatewayModule } from '../gateway/gateway.module.js';
import { WebhooksModule } from '../webhooks/webhooks.module.js';
import { Payments } from './payments.js';

@Module({ imports: [GatewayModule, WebhooksModule], providers: [Payments], exports: [Payments] })
export class PaymentsModule {}
