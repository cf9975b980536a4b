import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { Async, currentTask } from 'nestjs-async';

interface Quote {
  priceCents: number;
  worker: string | undefined;
}

const PRICES: Record<string, number | undefined> = {
  assam: 410,
  boseong: 470,
  ceylon: undefined,
  darjeeling: 520,
};

@Injectable()
export class Suppliers {
  readonly names = Object.keys(PRICES);

  @Async()
  async quote(supplier: string): Promise<Quote> {
    await sleep(200);
    const priceCents = PRICES[supplier];
    if (priceCents === undefined) throw new Error(`${supplier} is out of stock.`);
    return { priceCents, worker: currentTask()?.worker };
  }
}
