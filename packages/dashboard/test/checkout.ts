import { Injectable } from '@nestjs/common';
import { Retryable } from 'nestjs-async';
import { currentWorkflow, Step, Workflow } from 'nestjs-async/workflows';
import { Payments, range } from './shop.js';

export class Approved {
  constructor(
    readonly by: string,
    readonly token = 'signal-secret',
  ) {}
}

@Injectable()
export class Warehouse {
  isDown = false;
  readonly log: string[] = [];

  @Step({ undo: 'release' })
  async reserve(order: number, _key = 'step-secret') {
    this.log.push('reserve');
    return { shelf: order, token: 'result-secret' };
  }

  async release() {
    this.log.push('release');
  }

  @Step()
  @Retryable({ maxAttempts: 2, backoff: { delay: 0 } })
  async ship(_order: number) {
    if (this.isDown) throw new RangeError('no courier');
    this.log.push('ship');
  }
}

@Injectable()
export class Checkout {
  constructor(
    private readonly warehouse: Warehouse,
    private readonly payments: Payments,
  ) {}

  @Workflow()
  async run(order: number) {
    await this.warehouse.reserve(order, 'step-secret');
    await currentWorkflow().waitFor(Approved, { timeout: 'never' });
    await currentWorkflow().sleep('2h');
    await currentWorkflow().sleep('3h');
  }

  @Workflow()
  async express(order: number) {
    await this.warehouse.reserve(order);
    await this.warehouse.ship(order);
  }

  @Workflow()
  async bill(orders: number) {
    await currentWorkflow().join(() => this.payments.charge(100));
    await currentWorkflow().join(
      async () => {
        for (const order of range(orders)) await this.payments.charge(order);
        await this.payments.remind(0);
      },
      { tolerate: 5 },
    );
  }

  @Workflow()
  async restock(times: number) {
    for (const order of range(times)) await this.warehouse.ship(order);
  }
}

export const WITH_CHECKOUT = { providers: [Warehouse, Checkout], durable: { classes: [Approved] } };
