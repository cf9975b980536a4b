import { Injectable } from '@nestjs/common';
import { Async } from 'nestjs-async';
import { JobLauncher } from 'nestjs-async/batch';
import { PlacementOptions } from '../orders/orders.dto.js';
import { OrdersService } from '../orders/orders.service.js';
import { OrderDays } from '../settlement/order-days.js';
import { SETTLEMENT } from '../settlement/settlement.job.js';
import type { SampleDay } from './lab.dto.js';

const ITEMS = ['tea', 'coffee', 'cocoa'];

@Injectable()
export class LoadGenerator {
  constructor(
    private readonly orders: OrdersService,
    private readonly days: OrderDays,
    private readonly launcher: JobLauncher,
  ) {}

  @Async('lab')
  async placeOrder(serial: number): Promise<void> {
    const order = {
      customer: `c-${1 + (serial % 10)}`,
      item: ITEMS[serial % ITEMS.length]!,
      quantity: 1 + (serial % 4),
    };
    await this.orders.place(order, new PlacementOptions());
  }

  async settleSampleDay(orders: number): Promise<SampleDay> {
    const day = await this.days.beforeAllOrders();
    await this.days.seed(day, orders);
    const { executionId } = await this.launcher.start(SETTLEMENT, { day });
    return { day, executionId };
  }
}
