import { Injectable } from '@nestjs/common';
import { Async, Recover, Retryable } from 'nestjs-async';
import { TransactionalEventListener } from 'nestjs-async/transactions';
import { PinoLogger } from 'nestjs-pino';
import { GatewayClient, GatewayError, retryAfterOf } from '../gateway/gateway-client.js';
import { NOTIFICATION_REQUESTED, type OrderSummary } from '../orders/order-events.js';
import { FailedNotifications } from './failed-notifications.js';

export const NOTIFY_EXECUTOR = 'notify';

@Injectable()
export class Notifier {
  constructor(
    private readonly gateway: GatewayClient,
    private readonly failed: FailedNotifications,
    private readonly logger: PinoLogger,
  ) {}

  @TransactionalEventListener(NOTIFICATION_REQUESTED)
  @Async(NOTIFY_EXECUTOR)
  @Retryable({
    retryFor: [GatewayError],
    maxAttempts: 3,
    backoff: { delay: '500ms', multiplier: 2, maxDelay: '5s', delayFrom: retryAfterOf },
  })
  async send(order: OrderSummary): Promise<void> {
    await this.gateway.notify(order);
    this.logger.info({ orderId: order.orderId }, 'Notification sent');
  }

  @Recover(GatewayError)
  async keepForLater(error: GatewayError, { orderId }: OrderSummary): Promise<void> {
    await this.failed.keep(orderId, error);
    this.logger.warn({ orderId, reason: error.message }, 'Notification kept for the sweep');
  }
}
