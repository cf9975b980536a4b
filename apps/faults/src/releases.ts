import { Injectable, Module } from '@nestjs/common';
import { Durable } from 'nestjs-async/durable';
import { TransactionalEventListener } from 'nestjs-async/transactions';
import type { Patch } from './patches.js';

// Two releases of the demo, each with a durable method that the other lacks. Both methods are in the
// queue of the payments, which their jobs must not hold up.

export type Release = 'old' | 'new';

export const REMOVED_METHOD = 'Receipts.send';
export const ADDED_METHOD = 'Invoices.send';

async function post(kind: string, order: object): Promise<void> {
  const url = new URL(kind, process.env.PAYMENT_URL);
  await (await fetch(url, { method: 'POST', body: JSON.stringify(order) })).text();
}

@Injectable()
class Receipts {
  /** With the delay, some of its jobs outlive the last process that can run them. */
  @TransactionalEventListener('order.placed')
  @Durable('payments', { delay: '8s' })
  send(order: object): Promise<void> {
    return post('receipt', order);
  }
}

@Injectable()
class Invoices {
  @TransactionalEventListener('order.placed')
  @Durable('payments')
  send(order: object): Promise<void> {
    return post('invoice', order);
  }
}

@Module({ providers: [Receipts] })
class OldRelease {}

@Module({ providers: [Invoices] })
class NewRelease {}

export const MODULES = { old: OldRelease, new: NewRelease };

/** Adds the release's module to the demo. */
export function patchFor(release: Release): Patch {
  return {
    file: 'apps/orders-api/dist/app.module.js',
    find: 'imports: [',
    replace: `$& (await import('${import.meta.url}')).MODULES.${release},`,
  };
}
