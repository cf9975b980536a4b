import { Injectable } from '@nestjs/common';
import { currentTask } from 'nestjs-async';
import { Scheduled } from 'nestjs-async/scheduling';
import { PinoLogger } from 'nestjs-pino';
import { onBehalfOf } from '../context/request-context.js';
import { GatewayClient } from '../gateway/gateway-client.js';
import { summarise, type Order } from '../orders/order-events.js';
import { FailedNotifications } from './failed-notifications.js';

const RESENDS_PER_SWEEP = 100;

@Injectable()
export class NotificationSweep {
  constructor(
    private readonly failed: FailedNotifications,
    private readonly gateway: GatewayClient,
    private readonly logger: PinoLogger,
  ) {}

  /** Its `fixedDelay` is configured by name in TasksModule. One instance runs each sweep. */
  @Scheduled({ name: 'sweep' })
  async sweep(): Promise<void> {
    const { scheduledFor, fencingToken } = currentTask()!;
    this.logger.info({ scheduledFor, fencingToken }, 'Sweep started');

    const resends = (await this.failed.oldest(RESENDS_PER_SWEEP)).map(({ order }) =>
      onBehalfOf({ requestId: order.requestId, user: order.placedBy }, () => this.resend(order)),
    );
    // Even if one cannot be recorded, the run and its lock must last until all have ended.
    await Promise.allSettled(resends);
    await Promise.all(resends);
  }

  private async resend(order: Order): Promise<void> {
    try {
      await this.gateway.notify(summarise(order));
    } catch (error) {
      return this.failed.keep(order.id, error as Error);
    }
    await this.failed.remove(order.id);
    this.logger.info({ orderId: order.id }, 'Notification resent');
  }
}
