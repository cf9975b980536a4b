import type { TaskInfo } from 'nestjs-async';
import type { orders } from '../database/schema.js';

export const ORDER_PLACED = 'order.placed';
export const ORDER_CHARGED = 'order.charged';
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

export interface OrderWebhook extends OrderSummary {
  event: typeof ORDER_PLACED | typeof ORDER_CHARGED;
}

/** Every job that is about an order has this tag, so one query finds them all. */
export function orderTag({ orderId }: { orderId: number }): string {
  return `order:${orderId}`;
}

export function summarise({ id, customer, item, quantity, amountCents }: Order): OrderSummary {
  return { orderId: id, customer, item, quantity, amountCents };
}

/** Every task that is about an order takes its summary as the first argument. */
export function orderOf({ args: [first] }: TaskInfo): OrderSummary | undefined {
  return first instanceof Object && 'orderId' in first ? (first as OrderSummary) : undefined;
}
