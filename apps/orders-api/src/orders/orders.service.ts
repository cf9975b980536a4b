import { setTimeout as sleep } from 'node:timers/promises';
import { Transactional, TransactionHost } from '@nestjs-cls/transactional';
import type { TransactionalAdapterDrizzleOrm } from '@nestjs-cls/transactional-adapter-drizzle-orm';
import { ConflictException, Injectable } from '@nestjs/common';
import { EventEmitter2 } from '@nestjs/event-emitter';
import { eq } from 'drizzle-orm';
import { currentRequest } from '../context/request-context.js';
import { orders, type Drizzle } from '../database/schema.js';
import { Notifier } from '../notifications/notifier.js';
import { Payments } from '../payments/payments.js';
import { Settings } from '../settings/settings.js';
import { NOTIFICATION_REQUESTED, ORDER_PLACED, summarise, type Order } from './order-events.js';
import type { NewOrder, PlacementOptions } from './orders.dto.js';

const UNIT_PRICE_CENTS = 450;

@Injectable()
export class OrdersService {
  constructor(
    private readonly database: TransactionHost<TransactionalAdapterDrizzleOrm<Drizzle>>,
    private readonly events: EventEmitter2,
    private readonly notifier: Notifier,
    private readonly payments: Payments,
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
    const [order] = await this.database.tx.select().from(orders).where(eq(orders.id, id));
    return order;
  }

  /** The payment and the events take effect only if this transaction commits. */
  @Transactional()
  private async save(newOrder: NewOrder, options: PlacementOptions): Promise<Order> {
    const order = await this.insert(newOrder);
    const summary = summarise(order);
    await this.payments.charge(summary);
    this.events.emit(ORDER_PLACED, summary);
    if (options.notify === 'async') this.events.emit(NOTIFICATION_REQUESTED, summary);

    if (options.rollback) {
      throw new ConflictException({ message: 'Rolled back, as asked.', orderId: order.id });
    }
    return order;
  }

  private async insert({ customer, item, quantity }: NewOrder): Promise<Order> {
    const { requestId, user } = currentRequest()!;
    const amountCents = quantity * UNIT_PRICE_CENTS;
    const [order] = await this.database.tx
      .insert(orders)
      .values({ customer, item, quantity, amountCents, requestId, placedBy: user })
      .returning();
    return order!;
  }
}
