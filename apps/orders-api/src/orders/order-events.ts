import type { TaskInfo } from 'nestjs-async';
import type { orders } from '../database/schema.js';

export const ORDER_PLACED = 'order.placed';
export const NOTIFICATION_REQUESTED = 'notification.requested';

export type Order = typeof orders.$inferSelect;

/** What events, tasks and gateways are told about an order. */
export interface OrderSummary {
  orderId: number;
  customer: string;
  item: string;
  quantity: number;
  amountCents: number;
}

export function summarise({ id, customer, item, quantity, amountCents }: Order): OrderSummary {
  return { orderId: id, customer, item, quantity, amountCents };
}

/** Every task that is about an order takes its summary as the first argument. */
export function orderOf({ args: [first] }: TaskInfo): OrderSummary | undefined {
  return first instanceof Object && 'orderId' in first ? (first as OrderSummary) : undefined;
}
