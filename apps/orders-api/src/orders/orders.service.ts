import { setTimeout as sleep } from 'node:timers/promises';
import { ConflictException, Inject, Injectable } from '@nestjs/common';
import { EventEmitter2 } from '@nestjs/event-emitter';
import { eq } from 'drizzle-orm';
import { currentRequest } from '../context/request-context.js';
import { DRIZZLE } from '../database/database.module.js';
import { orders, type Drizzle } from '../database/schema.js';
import { Notifier } from '../notifications/notifier.js';
import { Payments } from '../payments/payments.js';
import { Settings } from '../settings/settings.js';
import { Webhooks } from '../webhooks/webhooks.js';
import { NOTIFICATION_REQUESTED, ORDER_PLACED, summarise, type Order } from './order-events.js';
import { amountOf, type NewOrder, type PlacementOptions } from './orders.dto.js';

@Injectable()
export class OrdersService {
  constructor(
    @Inject(DRIZZLE) private readonly drizzle: Drizzle,
    private readonly events: EventEmitter2,
    private readonly notifier: Notifier,
    private readonly payments: Payments,
    private readonly webhooks: Webhooks,
    private readonly settings: Settings,
  ) {}

  async place(newOrder: NewOrder, options: PlacementOptions): Promise<Order> {
    await sleep(this.settings.WORK_MILLIS); // Stands for checking stock and prices.
    const order = await this.save(newOrder, options);
    // For comparison: awaiting an @Async method puts it back on the response path.
    if (options.notify === 'sync') await this.notifier.send(summarise(order));
    return order;
  }

  async find(id: number): Promise<Order | undefined> {
    const [order] = await this.drizzle.select().from(orders).where(eq(orders.id, id));
    return order;
  }

  /** An ordinary Drizzle transaction. The jobs and the events take effect only if it commits. */
  private save(newOrder: NewOrder, options: PlacementOptions): Promise<Order> {
    return this.drizzle.transaction(async (tx) => {
      const order = await insert(tx, newOrder);
      const summary = summarise(order);
      await this.payments.charge(summary);
      await this.webhooks.deliver({ event: ORDER_PLACED, ...summary });
      this.events.emit(ORDER_PLACED, summary);
      if (options.notify === 'async') this.events.emit(NOTIFICATION_REQUESTED, summary);

      if (options.rollback) {
        throw new ConflictException({ message: 'Rolled back, as asked.', orderId: order.id });
      }
      return order;
    });
  }
}

async function insert(tx: Drizzle, newOrder: NewOrder): Promise<Order> {
  const { customer, item, quantity } = newOrder;
  const { requestId, user: placedBy } = currentRequest()!;
  const [order] = await tx
    .insert(orders)
    .values({ customer, item, quantity, amountCents: amountOf(newOrder), requestId, placedBy })
    .returning();
  return order!;
}
