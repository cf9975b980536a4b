import { Inject, Injectable, Module } from '@nestjs/common';
import { Durable } from 'nestjs-async/durable';
import { TransactionalEventListener } from 'nestjs-async/transactions';
import type { Patch } from './patches.js';

// Two releases of the demo. Each has a durable method that the other lacks, in the queue of the
// payments, which their jobs must not hold up. The new one also moves and renames one method, and
// limits another.

export type Release = 'old' | 'new';

export const REMOVED_METHOD = 'Receipts.send';
export const ADDED_METHOD = 'Invoices.send';
export const MOVED_METHOD = { old: 'Shipments.book', new: 'Deliveries.book' };
export const LIMITED_METHOD = 'Labels.print';
export const LABELS_AT_ONCE = 3;

/** With this, some jobs outlive the last process of the release that has stored them. */
const delay = '6s';

interface Order {
  readonly customer: string;
}

/** A third of the orders, to keep the load down. */
export const isShipped = (customer: string): boolean =>
  Number(customer.slice('c-'.length)) % 3 === 0;

export async function post(kind: string, order: object): Promise<void> {
  const url = new URL(kind, process.env.PAYMENT_URL);
  await (await fetch(url, { method: 'POST', body: JSON.stringify(order) })).text();
}

@Injectable()
class Receipts {
  @TransactionalEventListener('order.placed')
  @Durable('payments', { delay })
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

@Injectable()
class OldShipping {
  @Durable('shipping', { name: MOVED_METHOD.old, delay })
  book(order: Order): Promise<void> {
    return post('shipment', order);
  }

  @Durable({ name: LIMITED_METHOD, delay })
  print(order: Order): Promise<void> {
    return post('label', order);
  }
}

@Injectable()
class NewShipping {
  @Durable('logistics', { name: MOVED_METHOD.new, formerNames: [MOVED_METHOD.old] })
  book(order: Order): Promise<void> {
    return post('shipment', order);
  }

  @Durable({ name: LIMITED_METHOD, concurrencyLimit: { max: LABELS_AT_ONCE } })
  print(order: Order): Promise<void> {
    return post('label', order);
  }
}

@Injectable()
class Warehouse {
  constructor(@Inject('shipping') private readonly shipping: OldShipping | NewShipping) {}

  @TransactionalEventListener('order.placed', { phase: 'before-commit' })
  async ship(order: Order): Promise<void> {
    if (!isShipped(order.customer)) return;
    await this.shipping.book(order);
    await this.shipping.print(order);
  }
}

@Module({ providers: [Receipts, Warehouse, { provide: 'shipping', useClass: OldShipping }] })
class OldRelease {}

@Module({ providers: [Invoices, Warehouse, { provide: 'shipping', useClass: NewShipping }] })
class NewRelease {}

export const MODULES = { old: OldRelease, new: NewRelease };

/** They add the release's module and its queue to the demo. */
export function patchesFor(release: Release): Patch[] {
  return [
    {
      file: 'apps/orders-api/dist/app.module.js',
      find: 'imports: [',
      replace: `$& (await import('${import.meta.url}')).MODULES.${release},`,
    },
    {
      file: 'apps/orders-api/dist/tasks/tasks.module.js',
      find: 'queues: {',
      replace: `$& ${release === 'old' ? 'shipping' : 'logistics'}: {},`,
    },
  ];
}
