import { sql } from 'drizzle-orm';
import { customType, date, integer, pgTable, serial, text, timestamp } from 'drizzle-orm/pg-core';
import type { PgDatabase, PgQueryResultHKT } from 'drizzle-orm/pg-core';

export type Drizzle = PgDatabase<PgQueryResultHKT>;

export const orders = pgTable('orders', {
  id: serial().primaryKey(),
  customer: text().notNull(),
  item: text().notNull(),
  quantity: integer().notNull(),
  amountCents: integer('amount_cents').notNull(),
  requestId: text('request_id').notNull(),
  placedBy: text('placed_by').notNull(),
  placedAt: timestamp('placed_at', { withTimezone: true }).notNull().defaultNow(),
  chargedAt: timestamp('charged_at', { withTimezone: true }),
});

/** A checkout draws the id of the order that it may become. */
export const checkouts = pgTable('checkouts', {
  orderId: integer('order_id')
    .primaryKey()
    .default(sql`nextval('orders_id_seq')`),
  status: text({
    enum: ['charging', 'awaiting-approval', 'confirmed', 'declined', 'refunded'],
  }).notNull(),
});

export type CheckoutStatus = typeof checkouts.$inferSelect.status;

export const failedNotifications = pgTable('failed_notifications', {
  orderId: integer('order_id').primaryKey(),
  reason: text().notNull(),
  failedAt: timestamp('failed_at', { withTimezone: true }).notNull().defaultNow(),
});

export const settlements = pgTable('settlements', {
  orderId: integer('order_id').primaryKey(),
  day: date().notNull(),
  feeCents: integer('fee_cents').notNull(),
  payoutCents: integer('payout_cents').notNull(),
});

const bytea = customType<{ data: Uint8Array }>({ dataType: () => 'bytea' });

export const files = pgTable('files', {
  id: text().primaryKey(),
  content: bytea().notNull(),
  savedAt: timestamp('saved_at', { withTimezone: true }).notNull().defaultNow(),
});

/** Stands in for the migrations of a real application. */
export async function createSchema(drizzle: Drizzle): Promise<void> {
  await drizzle.transaction(async (tx) => {
    // IF NOT EXISTS alone fails when two instances boot together.
    await tx.execute(sql`SELECT pg_advisory_xact_lock(hashtext('orders-api schema'))`);
    await tx.execute(sql`
      CREATE TABLE IF NOT EXISTS orders (
        id serial PRIMARY KEY,
        customer text NOT NULL,
        item text NOT NULL,
        quantity integer NOT NULL,
        amount_cents integer NOT NULL,
        request_id text NOT NULL,
        placed_by text NOT NULL,
        placed_at timestamptz NOT NULL DEFAULT now(),
        charged_at timestamptz
      )`);
    await tx.execute(sql`
      CREATE TABLE IF NOT EXISTS checkouts (
        order_id integer PRIMARY KEY DEFAULT nextval('orders_id_seq'),
        status text NOT NULL
      )`);
    await tx.execute(sql`
      CREATE TABLE IF NOT EXISTS failed_notifications (
        order_id integer PRIMARY KEY REFERENCES orders,
        reason text NOT NULL,
        failed_at timestamptz NOT NULL DEFAULT now()
      )`);
    await tx.execute(sql`
      CREATE TABLE IF NOT EXISTS settlements (
        order_id integer PRIMARY KEY,
        day date NOT NULL,
        fee_cents integer NOT NULL,
        payout_cents integer NOT NULL
      )`);
    await tx.execute(sql`
      CREATE TABLE IF NOT EXISTS files (
        id text PRIMARY KEY,
        content bytea NOT NULL,
        saved_at timestamptz NOT NULL DEFAULT now()
      )`);
  });
}
