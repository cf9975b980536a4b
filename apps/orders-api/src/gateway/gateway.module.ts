import { Module } from '@nestjs/common';
import { GatewayClient } from './gateway-client.js';
import { GatewayController } from './gateway.controller.js';
import { StandInGateway } from './stand-in-gateway.js';

@Module({
  controllers: [GatewayController],
  providers: [GatewayClient, StandInGateway],
  exports: [GatewayClient],
})
export class GatewayModule {}
