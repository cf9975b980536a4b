import { Injectable } from '@nestjs/common';
import { currentJob, Durable, RetryLater } from 'nestjs-async/durable';
import { GatewayClient, retryAfterOf } from '../gateway/gateway-client.js';
import { orderTag, type OrderWebhook } from '../orders/order-events.js';

/** Each item has one seller. */
const sellerOf = ({ item }: OrderWebhook): string => item;

/** Tells each seller's own system what becomes of its orders. */
@Injectable()
export class Webhooks {
  constructor(private readonly gateway: GatewayClient) {}

  /** The limits hold for the whole cluster, and a seller with a backlog holds up no other. */
  @Durable('webhooks', {
    orderKey: (hook: OrderWebhook) => hook.orderId,
    concurrencyLimit: { max: 4, key: sellerOf },
    rateLimit: { max: 10, per: '1s', key: sellerOf },
    tags: orderTag,
  })
  async deliver(hook: OrderWebhook): Promise<void> {
    try {
      await this.gateway.sendWebhook(hook, currentJob().id);
    } catch (error) {
      // Retry-After then holds back all of this seller's webhooks, and spends no attempt.
      const wait = retryAfterOf(error);
      throw wait ? new RetryLater(wait, { cause: error }) : error;
    }
  }
}

/** BullMQ cannot keep an order or a limit by key, so there all sellers share the limits. */
export class UnkeyedWebhooks extends Webhooks {
  @Durable('webhooks', {
    concurrencyLimit: { max: 24 },
    rateLimit: { max: 100, per: '1s' },
    tags: orderTag,
  })
  override deliver(hook: OrderWebhook): Promise<void> {
    return super.deliver(hook);
  }
}
