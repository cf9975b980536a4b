import { Injectable } from '@nestjs/common';
import { Retryable } from 'nestjs-async';
import { currentJob, Durable } from 'nestjs-async/durable';
import { TransactionalEventListener } from 'nestjs-async/transactions';
import { ORDER_PLACED, orderTag, type OrderSummary } from '../orders/order-events.js';
import { RabbitMqQueue } from './rabbitmq-queue.js';

/** A transactional outbox: the job commits with the order, and is retried until it is published. */
@Injectable()
export class RabbitMqPublisher {
  constructor(private readonly queue: RabbitMqQueue) {}

  @TransactionalEventListener(ORDER_PLACED)
  // The name lets jobs that were stored under the class's former name find this method.
  @Durable('broker', { name: 'OrderPublisher.publish', tags: orderTag })
  @Retryable({ maxAttempts: Infinity, backoff: { delay: '1s', multiplier: 2, maxDelay: '30s' } })
  async publish(order: OrderSummary): Promise<void> {
    // Delivery is at least once. Consumers can tell a repeat by its eventId.
    await this.queue.send(ORDER_PLACED, { eventId: currentJob().id, ...order });
  }
}
