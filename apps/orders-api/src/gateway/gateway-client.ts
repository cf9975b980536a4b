import { Injectable } from '@nestjs/common';
import { currentTask, parseRetryAfter } from 'nestjs-async';
import { currentRequest } from '../context/request-context.js';
import type { OrderSummary, OrderWebhook } from '../orders/order-events.js';
import { Settings } from '../settings/settings.js';
import { StandInGateway } from './stand-in-gateway.js';

export class GatewayError extends Error {
  override readonly name = 'GatewayError';
  readonly status: number | undefined;
  readonly retryAfter: number | undefined;

  constructor(message: string, details: ErrorOptions & { status?: number; retryAfter?: number }) {
    super(message, details);
    this.status = details.status;
    this.retryAfter = details.retryAfter;
  }
}

export class CardDeclinedError extends Error {
  override readonly name = 'CardDeclinedError';
}

/** The wait that the gateway asked for, if it did. */
export function retryAfterOf(error: unknown): number | undefined {
  return error instanceof GatewayError ? error.retryAfter : undefined;
}

/** Makes one attempt for each call. Retrying is up to the caller's `@Retryable`. */
@Injectable()
export class GatewayClient {
  constructor(
    private readonly settings: Settings,
    private readonly standIn: StandInGateway,
  ) {}

  notify(order: OrderSummary): Promise<void> {
    return this.post(this.settings.NOTIFY_URL ?? `${this.standIn.url}/notifications`, order);
  }

  async charge(order: OrderSummary, idempotencyKey: string): Promise<void> {
    const url = this.settings.PAYMENT_URL ?? `${this.standIn.url}/payments`;
    try {
      await this.post(url, order, idempotencyKey);
    } catch (cause) {
      if ((cause as GatewayError).status !== 402) throw cause;
      throw new CardDeclinedError(`The card for order ${order.orderId} was declined.`, { cause });
    }
  }

  refund(order: OrderSummary, idempotencyKey: string): Promise<void> {
    const url = this.settings.REFUND_URL ?? `${this.standIn.url}/refunds`;
    return this.post(url, order, idempotencyKey);
  }

  sendWebhook(hook: OrderWebhook, idempotencyKey: string): Promise<void> {
    const url = this.settings.WEBHOOK_URL ?? `${this.standIn.url}/webhooks`;
    return this.post(url, { ...hook, sentAt: new Date() }, idempotencyKey);
  }

  remind(order: OrderSummary, idempotencyKey: string): Promise<void> {
    const url = this.settings.REMINDER_URL ?? `${this.standIn.url}/reminders`;
    return this.post(url, order, idempotencyKey);
  }

  private async post(url: string, body: object, idempotencyKey?: string): Promise<void> {
    const request = currentRequest();
    const task = currentTask();
    const timeout = AbortSignal.timeout(this.settings.GATEWAY_TIMEOUT_MILLIS);
    let response: Response;
    try {
      response = await fetch(url, {
        method: 'POST',
        headers: {
          'content-type': 'application/json',
          ...(request && { 'x-request-id': request.requestId, 'x-user': request.user }),
          ...(idempotencyKey && { 'idempotency-key': idempotencyKey }),
        },
        body: JSON.stringify(body),
        signal: task ? AbortSignal.any([timeout, task.signal]) : timeout,
      });
      await response.body?.cancel();
    } catch (cause) {
      const problem = timeout.aborted ? 'did not answer in time' : 'could not be reached';
      throw new GatewayError(`The gateway ${problem}.`, { cause });
    }
    if (response.ok) return;
    const { status, headers } = response;
    const retryAfter = parseRetryAfter(headers.get('retry-after'));
    throw new GatewayError(`The gateway answered ${status}.`, { status, retryAfter });
  }
}
