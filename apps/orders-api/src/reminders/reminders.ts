import { Injectable } from '@nestjs/common';
import { currentJob, Durable, DurableJobs } from 'nestjs-async/durable';
import { TransactionalEventListener } from 'nestjs-async/transactions';
import { GatewayClient } from '../gateway/gateway-client.js';
import { ORDER_PLACED, orderTag, type OrderSummary } from '../orders/order-events.js';

/** Reminds a customer who has not collected an order after three days. */
@Injectable()
export class Reminders {
  constructor(
    private readonly gateway: GatewayClient,
    private readonly jobs: DurableJobs,
  ) {}

  @TransactionalEventListener(ORDER_PLACED)
  @Durable('reminders', { delay: '3d', tags: orderTag })
  async remind(order: OrderSummary): Promise<void> {
    await this.gateway.remind(order, currentJob().id);
  }

  /** The tag finds the job, so its id need not be kept anywhere. */
  async cancel(orderId: number): Promise<boolean> {
    return (await this.jobs.cancelAll({ queue: 'reminders', tag: orderTag({ orderId }) })) > 0;
  }
}
