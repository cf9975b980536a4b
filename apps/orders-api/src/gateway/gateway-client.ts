import { Injectable } from '@nestjs/common';
import { currentTask, parseRetryAfter } from 'nestjs-async';
import { currentRequest } from '../context/request-context.js';
import type { OrderSummary } from '../orders/order-events.js';
import { Settings } from '../settings/settings.js';
import { StandInGateway } from './stand-in-gateway.js';

const TIMEOUT_MILLIS = 10_000;

export class GatewayError extends Error {
  override readonly name = 'GatewayError';
  readonly retryAfter: number | undefined;

  constructor(message: string, details: ErrorOptions & { retryAfter?: number }) {
    super(message, details);
    this.retryAfter = details.retryAfter;
  }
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
    return post(this.settings.NOTIFY_URL ?? `${this.standIn.url}/notifications`, order);
  }

  charge(order: OrderSummary, idempotencyKey: string): Promise<void> {
    const url = this.settings.PAYMENT_URL ?? `${this.standIn.url}/payments`;
    return post(url, order, { 'idempotency-key': idempotencyKey });
  }
}

async function post(url: string, body: object, headers?: Record<string, string>): Promise<void> {
  const request = currentRequest();
  const task = currentTask();
  const timeout = AbortSignal.timeout(TIMEOUT_MILLIS);
  let response: Response;
  try {
    response = await fetch(url, {
      method: 'POST',
      headers: {
        'content-type': 'application/json',
        ...(request && { 'x-request-id': request.requestId, 'x-user': request.user }),
        ...headers,
      },
      body: JSON.stringify(body),
      signal: task ? AbortSignal.any([timeout, task.signal]) : timeout,
    });
    await response.body?.cancel();
  } catch (cause) {
    const problem = timeout.aborted ? 'did not answer in time' : 'could not be reached';
    throw new GatewayError(`The gateway ${problem}.`, { cause });
  }
  if (!response.ok) {
    const retryAfter = parseRetryAfter(response.headers.get('retry-after'));
    throw new GatewayError(`The gateway answered ${response.status}.`, { retryAfter });
  }
}
