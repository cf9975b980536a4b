import { Inject, Injectable } from '@nestjs/common';
import { eq, sql } from 'drizzle-orm';
import { currentTask, proxyOf, Recover, Retryable } from 'nestjs-async';
import { currentWorkflow, Step, Workflow } from 'nestjs-async/workflows';
import { currentRequest } from '../context/request-context.js';
import { DRIZZLE } from '../database/database.module.js';
import { checkouts, orders, type CheckoutStatus, type Drizzle } from '../database/schema.js';
import { CardDeclinedError, GatewayClient, retryAfterOf } from '../gateway/gateway-client.js';
import { orderTag, type OrderSummary } from '../orders/order-events.js';

export const CHECKOUT_QUEUE = 'checkouts';

/** The signal that a checkout waits for. */
export class Decision {
  constructor(readonly isApproved: boolean) {}
}

class NotApprovedError extends Error {
  override readonly name = 'NotApprovedError';
}

const RETRIES = {
  maxAttempts: 15,
  backoff: { delay: '500ms', multiplier: 2, maxDelay: '15s', delayFrom: retryAfterOf },
} as const;

@Injectable()
export class CheckoutSteps {
  constructor(
    private readonly gateway: GatewayClient,
    @Inject(DRIZZLE) private readonly drizzle: Drizzle,
  ) {}

  @Step({ undo: 'refund' })
  @Retryable({ ...RETRIES, noRetryFor: [CardDeclinedError] })
  charge(order: OrderSummary): Promise<void> {
    return this.gateway.charge(order, currentTask()!.id!);
  }

  @Retryable(RETRIES)
  refund(_charged: void, order: OrderSummary): Promise<void> {
    return this.gateway.refund(order, currentTask()!.id!);
  }

  @Step()
  mark(orderId: number, status: CheckoutStatus): Promise<void> {
    return setStatus(this.drizzle, orderId, status);
  }

  /** It is safe to repeat. `atomic` would tie the demo to jobs in PostgreSQL. */
  @Step()
  confirm({ orderId: id, ...order }: OrderSummary): Promise<void> {
    const { requestId, user: placedBy } = currentRequest()!;
    return this.drizzle.transaction(async (tx) => {
      await tx
        .insert(orders)
        .values({ id, ...order, requestId, placedBy, chargedAt: sql`now()` })
        .onConflictDoNothing();
      await setStatus(tx, id, 'confirmed');
    });
  }
}

@Injectable()
export class Checkout {
  constructor(
    private readonly steps: CheckoutSteps,
    @Inject(DRIZZLE) private readonly drizzle: Drizzle,
  ) {}

  /** The row and its workflow commit together. */
  begin(order: Omit<OrderSummary, 'orderId'>): Promise<typeof checkouts.$inferSelect> {
    return this.drizzle.transaction(async (tx) => {
      const [checkout] = await tx.insert(checkouts).values({ status: 'charging' }).returning();
      await proxyOf(this).run({ ...order, orderId: checkout!.orderId });
      return checkout!;
    });
  }

  async find(orderId: number): Promise<typeof checkouts.$inferSelect | undefined> {
    const [row] = await this.drizzle.select().from(checkouts).where(eq(checkouts.orderId, orderId));
    return row;
  }

  @Workflow(CHECKOUT_QUEUE, { tags: orderTag })
  async run(order: OrderSummary): Promise<void> {
    await this.steps.charge(order);
    await this.steps.mark(order.orderId, 'awaiting-approval');
    const decision = await currentWorkflow().waitFor(Decision, { timeout: '3d' });
    if (!decision?.isApproved)
      throw new NotApprovedError(`Order ${order.orderId} is not approved.`);
    await this.steps.confirm(order);
  }

  /** A charge has been refunded by now. */
  @Recover(CardDeclinedError, NotApprovedError)
  refused(error: Error, { orderId }: OrderSummary): Promise<void> {
    return this.steps.mark(orderId, error instanceof CardDeclinedError ? 'declined' : 'refunded');
  }
}

async function setStatus(drizzle: Drizzle, orderId: number, status: CheckoutStatus): Promise<void> {
  await drizzle.update(checkouts).set({ status }).where(eq(checkouts.orderId, orderId));
}
