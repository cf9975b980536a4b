import { Module } from '@nestjs/common';
import { GatewayClient } from '../gateway/gateway-client.js';
import { GatewayModule } from '../gateway/gateway.module.js';
import { Settings } from '../settings/settings.js';
import { UnkeyedWebhooks, Webhooks } from './webhooks.js';

@Module({
  imports: [GatewayModule],
  providers: [
    {
      provide: Webhooks,
      inject: [Settings, GatewayClient],
      useFactory: ({ REDIS_URL }: Settings, gateway: GatewayClient): Webhooks =>
        REDIS_URL ? new UnkeyedWebhooks(gateway) : new Webhooks(gateway),
    },
  ],
  exports: [Webhooks],
})
export class WebhooksModule {}
