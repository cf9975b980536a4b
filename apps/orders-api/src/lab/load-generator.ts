import { Injectable } from '@nestjs/common';
import { Async } from 'nestjs-async';
import { PlacementOptions } from '../orders/orders.dto.js';
import { OrdersService } from '../orders/orders.service.js';

const ITEMS = ['tea', 'coffee', 'cocoa'];

@Injectable()
export class LoadGenerator {
  constructor(private readonly orders: OrdersService) {}

  @Async('lab')
  async placeOrder(serial: number): Promise<void> {
    const order = {
      customer: `c-${1 + (serial % 10)}`,
      item: ITEMS[serial % ITEMS.length]!,
      quantity: 1 + (serial % 4),
    };
    await this.orders.place(order, new PlacementOptions());
  }
}
