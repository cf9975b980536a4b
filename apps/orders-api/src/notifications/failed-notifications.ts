import { Inject, Injectable } from '@nestjs/common';
import { eq, sql } from 'drizzle-orm';
import { DRIZZLE } from '../database/database.module.js';
import { failedNotifications, orders, type Drizzle } from '../database/schema.js';
import type { FailedNotification } from './notifications.dto.js';

@Injectable()
export class FailedNotifications {
  constructor(@Inject(DRIZZLE) private readonly drizzle: Drizzle) {}

  /** One that fails again moves to the back, so that it cannot hold up the others. */
  async keep(orderId: number, { message: reason }: Error): Promise<void> {
    await this.drizzle
      .insert(failedNotifications)
      .values({ orderId, reason })
      .onConflictDoUpdate({
        target: failedNotifications.orderId,
        set: { reason, failedAt: sql`now()` },
      });
  }

  oldest(limit: number): Promise<FailedNotification[]> {
    const { orderId, reason, failedAt } = failedNotifications;
    return this.drizzle
      .select({ order: orders, reason, failedAt })
      .from(failedNotifications)
      .innerJoin(orders, eq(orders.id, orderId))
      .orderBy(failedAt)
      .limit(limit);
  }

  async remove(orderId: number): Promise<void> {
    await this.drizzle.delete(failedNotifications).where(eq(failedNotifications.orderId, orderId));
  }
}
