import { setTimeout as sleep } from 'node:timers/promises';
import type { Instance } from './instance.js';
import type { Random } from './support.js';

export interface AnsweredOrder {
  readonly customer: string;
  readonly orderId: number;
  readonly isCommitted: boolean;
  readonly instance: Instance;
}

export const SLOW_SELLER = 'slow';

const CLIENTS = 8;
const PAUSE_MILLIS = 200;
const MOST_REQUESTS = 40_000;

export const requestIdOf = (customer: string): string => `request-of-${customer}`;
export const userOf = (customer: string): string => `user-of-${customer}`;

/** Every so often two sellers get a rush, one up to its rate limit and one up to its concurrency limit. */
function sellerOf(request: number): string {
  const place = request % 2_000;
  if (place < 60) return 'quick';
  return place < 90 ? SLOW_SELLER : `seller-${request % 100}`;
}

/** Clients that place orders on the instances in turn, and ask for a fifth to be rolled back. */
export class Traffic {
  readonly answered: AnsweredOrder[] = [];
  /** By customer, and also for the orders that got no answer. */
  readonly takenBy = new Map<string, Instance>();
  #requests = 0;
  #isStopped = false;
  readonly #clients: Promise<void>[];

  constructor(
    private readonly instances: readonly Instance[],
    private readonly random: Random,
  ) {
    this.#clients = Array.from({ length: CLIENTS }, () => this.#keepOrdering());
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    await Promise.all(this.#clients);
  }

  async #keepOrdering(): Promise<void> {
    while (!this.#isStopped && this.#requests < MOST_REQUESTS) {
      const listening = this.instances.filter(({ url }) => url !== undefined);
      const instance = listening[++this.#requests % listening.length];
      // An order with no answer may or may not have been stored. The audit asks the database.
      if (instance) await this.#order(instance, this.#requests).catch(() => {});
      await sleep(PAUSE_MILLIS);
    }
  }

  async #order(instance: Instance, request: number): Promise<void> {
    const customer = `c-${request}`;
    this.takenBy.set(customer, instance);
    const response = await fetch(`${instance.url}/orders?rollback=${this.random() < 0.2}`, {
      method: 'POST',
      headers: {
        'content-type': 'application/json',
        'x-request-id': requestIdOf(customer),
        'x-user': userOf(customer),
      },
      body: JSON.stringify({ customer, item: sellerOf(request), quantity: 1 }),
      signal: AbortSignal.timeout(3_000),
    });
    const { id, orderId = id } = (await response.json()) as { id: number; orderId?: number };
    if (response.status !== 201 && response.status !== 409) return;
    this.answered.push({ customer, orderId, isCommitted: response.status === 201, instance });
  }
}
