import { Inject, Injectable } from '@nestjs/common';
import { eq, sql } from 'drizzle-orm';
import { currentTask, Retryable } from 'nestjs-async';
import { Durable } from 'nestjs-async/durable';
import { PinoLogger } from 'nestjs-pino';
import { DRIZZLE } from '../database/database.module.js';
import { orders, type Drizzle } from '../database/schema.js';
import { GatewayClient, retryAfterOf } from '../gateway/gateway-client.js';
import type { OrderSummary } from '../orders/order-events.js';

@Injectable()
export class Payments {
  constructor(
    private readonly gateway: GatewayClient,
    @Inject(DRIZZLE) private readonly drizzle: Drizzle,
    private readonly logger: PinoLogger,
  ) {}

  /** With no `@Recover`, a charge that fails for good waits as a dead letter on the dashboard. */
  @Durable('payments')
  @Retryable({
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
    await this.gateway.charge(order, currentTask()!.id!);
    await this.drizzle
      .update(orders)
      .set({ chargedAt: sql`now()` })
      .where(eq(orders.id, order.orderId));
    this.logger.info({ orderId: order.orderId }, 'Order charged');
  }
}
