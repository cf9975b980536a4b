import { Inject, Injectable } from '@nestjs/common';
import { ClientProxy } from '@nestjs/microservices';
import { Retryable } from 'nestjs-async';
import { currentJob, Durable } from 'nestjs-async/durable';
import { TransactionalEventListener } from 'nestjs-async/transactions';
import { lastValueFrom, timeout } from 'rxjs';
import { ORDER_PLACED, orderTag, type OrderSummary } from '../orders/order-events.js';

export const KAFKA = Symbol('Kafka');

/** A transactional outbox: the job commits with the order, and is retried until it is published. */
@Injectable()
export class KafkaPublisher {
  constructor(@Inject(KAFKA) private readonly kafka: ClientProxy) {}

  @TransactionalEventListener(ORDER_PLACED)
  @Durable('kafka', { tags: orderTag })
  @Retryable({ maxAttempts: Infinity, backoff: { delay: '1s', multiplier: 2, maxDelay: '30s' } })
  async publish(order: OrderSummary): Promise<void> {
    // Delivery is at least once. Consumers can tell a repeat by its eventId.
    const message = { key: String(order.orderId), value: { eventId: currentJob().id, ...order } };
    await lastValueFrom(this.kafka.emit(ORDER_PLACED, message).pipe(timeout(10_000)));
  }
}
