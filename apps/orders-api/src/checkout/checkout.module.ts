import { Module } from '@nestjs/common';
import { GatewayModule } from '../gateway/gateway.module.js';
import { CheckoutController } from './checkout.controller.js';
import { Checkout, CheckoutSteps } from './checkout.js';

@Module({
  imports: [GatewayModule],
  controllers: [CheckoutController],
  providers: [Checkout, CheckoutSteps],
})
export class CheckoutModule {}
