import { Inject, Injectable } from '@nestjs/common';
import { and, eq, isNull, sql } from 'drizzle-orm';
import { DRIZZLE } from '../database/database.module.js';
import { orders, settlements, type Drizzle } from '../database/schema.js';

const DAY_PLACED = sql`(${orders.placedAt} AT TIME ZONE 'UTC')::date`;
const TODAY = sql`(now() AT TIME ZONE 'UTC')::date`;

/** Days are UTC days, written as 2026-12-31. */
@Injectable()
export class OrderDays {
  constructor(@Inject(DRIZZLE) private readonly drizzle: Drizzle) {}

  /** The days that are over and still have orders to settle, oldest first. */
  async unsettled(): Promise<string[]> {
    const rows = await this.drizzle
      .selectDistinct({ day: sql<string>`${DAY_PLACED}::text` })
      .from(orders)
      .leftJoin(settlements, eq(settlements.orderId, orders.id))
      .where(and(isNull(settlements.orderId), sql`${DAY_PLACED} < ${TODAY}`));
    return rows.map(({ day }) => day).sort();
  }

  /** The day before the first order, or yesterday. */
  async beforeAllOrders(): Promise<string> {
    const day = sql<string>`(coalesce(min(${DAY_PLACED}), ${TODAY}) - 1)::text`;
    const [row] = await this.drizzle.select({ day }).from(orders);
    return row!.day;
  }

  /** Makes up paid orders for a day that has none. One statement, so a kill leaves all or none. */
  async seed(day: string, count: number): Promise<void> {
    const noon = `${day}T12:00:00Z`;
    await this.drizzle.execute(sql`
      INSERT INTO orders
        (customer, item, quantity, amount_cents, request_id, placed_by, placed_at, charged_at)
      SELECT 'c-' || n % 100, 'tea', 1 + n % 7, (1 + n % 7) * 450, 'sample', 'sample', ${noon}, ${noon}
      FROM generate_series(1, ${count}) AS n
      WHERE NOT EXISTS (SELECT FROM orders WHERE ${DAY_PLACED} = ${day})`);
    // The planner should know of the new rows before the job pages through them.
    await this.drizzle.execute(sql`ANALYZE orders`);
  }
}
