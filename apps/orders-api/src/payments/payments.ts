import { Inject, Injectable } from '@nestjs/common';
import { and, eq, isNull, sql } from 'drizzle-orm';
import { Retryable } from 'nestjs-async';
import { currentJob, Durable } from 'nestjs-async/durable';
import { PinoLogger } from 'nestjs-pino';
import { DRIZZLE } from '../database/database.module.js';
import { orders, type Drizzle } from '../database/schema.js';
import { CardDeclinedError, GatewayClient, retryAfterOf } from '../gateway/gateway-client.js';
import { ORDER_CHARGED, orderTag, type OrderSummary } from '../orders/order-events.js';
import { Webhooks } from '../webhooks/webhooks.js';

@Injectable()
export class Payments {
  constructor(
    private readonly gateway: GatewayClient,
    private readonly webhooks: Webhooks,
    @Inject(DRIZZLE) private readonly drizzle: Drizzle,
    private readonly logger: PinoLogger,
  ) {}

  /** With no `@Recover`, a charge that fails for good waits as a dead letter on the dashboard. */
  @Durable('payments', { tags: orderTag })
  @Retryable({
    noRetryFor: [CardDeclinedError],
    maxAttempts: 15,
    backoff: {
      delay: '500ms',
      multiplier: 2,
      maxDelay: '15s',
      jitter: 0.2,
      delayFrom: retryAfterOf,
    },
  })
  async charge(order: OrderSummary): Promise<void> {
    // After a crash a job runs again, under the same id, so the gateway can ignore the repeat.
    await this.gateway.charge(order, currentJob().id);
    await this.drizzle.transaction(async (tx) => {
      const [isFirst] = await tx
        .update(orders)
        .set({ chargedAt: sql`now()` })
        .where(and(eq(orders.id, order.orderId), isNull(orders.chargedAt)))
        .returning({ id: orders.id });
      if (isFirst) await this.webhooks.deliver({ event: ORDER_CHARGED, ...order });
    });
    this.logger.info({ orderId: order.orderId }, 'Order charged');
  }
}
