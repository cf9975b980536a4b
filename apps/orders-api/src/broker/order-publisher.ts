import { Inject, Injectable } from '@nestjs/common';
import { ClientProxy } from '@nestjs/microservices';
import { currentTask, Retryable } from 'nestjs-async';
import { Durable } from 'nestjs-async/durable';
import { TransactionalEventListener } from 'nestjs-async/transactions';
import { lastValueFrom, timeout } from 'rxjs';
import { ORDER_PLACED, type OrderSummary } from '../orders/order-events.js';

export const BROKER = Symbol('broker');

/** A transactional outbox: the job commits with the order, and is retried until it is published. */
@Injectable()
export class OrderPublisher {
  constructor(@Inject(BROKER) private readonly broker: ClientProxy) {}

  @TransactionalEventListener(ORDER_PLACED)
  @Durable('broker')
  @Retryable({ maxAttempts: Infinity, backoff: { delay: '1s', multiplier: 2, maxDelay: '30s' } })
  async publish(order: OrderSummary): Promise<void> {
    // Delivery is at least once. Consumers can tell a repeat by its eventId.
    const confirmed = this.broker.emit(ORDER_PLACED, { eventId: currentTask()!.id, ...order });
    await lastValueFrom(confirmed.pipe(timeout(10_000)));
  }
}
