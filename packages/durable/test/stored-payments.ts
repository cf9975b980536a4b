import { Injectable } from '@nestjs/common';
import { currentTask, proxyOf } from 'nestjs-async';
import { Durable } from 'nestjs-async/durable';
import { currentWorkflow, Step, Workflow } from 'nestjs-async/workflows';

export class Money {
  constructor(readonly cents: number) {}
}

export class Approved {
  constructor(readonly by: string) {}
}

/** The application whose work the fixtures hold. */
@Injectable()
export class Payments {
  readonly charges = [];
  readonly others = [];

  @Durable('payments', { dedupeKey: (order) => order })
  async charge(order: string, extras?: object): Promise<void> {
    this.charges.push([order, currentTask().attempt, ...(extras ? [extras] : [])]);
  }

  @Durable('payments', { debounce: { wait: '1h', maxWait: '2h' } })
  async index(version: string): Promise<void> {
    this.others.push(version);
  }

  @Durable('payments')
  async report(tenant: string): Promise<void> {
    this.others.push(tenant);
  }

  @Step()
  async reserve(_order: string): Promise<string> {
    return 'reserved again';
  }

  @Workflow('payments')
  async checkout(order: string): Promise<string | void> {
    const stock = await proxyOf(this).reserve(order);
    const { by } = await currentWorkflow().waitFor([Approved], { timeout: 'never' });
    return `${stock}, approved by ${by}`;
  }
}

/** Apart, since only PostgreSQL keeps limits by key. */
@Injectable()
export class Hooks {
  readonly runs = [];

  @Durable('hooks', {
    name: 'Payments.hook',
    orderKey: () => 'endpoint',
    concurrencyLimit: { max: 2, key: () => 'acme' },
    rateLimit: { max: 10, per: '1s' },
  })
  async hook(number: number): Promise<void> {
    this.runs.push(number);
  }
}
