import { Body, Controller, Get, NotFoundException, Param, Post, Query } from '@nestjs/common';
import { ApiHeader, ApiOperation } from '@nestjs/swagger';
import type { Order } from './order-events.js';
import { NewOrder, OrderKey, PlacementOptions } from './orders.dto.js';
import { OrdersService } from './orders.service.js';

@Controller('orders')
export class OrdersController {
  constructor(private readonly orders: OrdersService) {}

  @Post()
  @ApiOperation({ summary: 'Store an order, then charge it and notify the customer' })
  @ApiHeader({ name: 'x-request-id', required: false })
  @ApiHeader({ name: 'x-user', required: false })
  place(@Body() order: NewOrder, @Query() options: PlacementOptions): Promise<Order> {
    return this.orders.place(order, options);
  }

  @Get(':id')
  @ApiOperation({ summary: 'One order. chargedAt is set once its payment has gone through' })
  async find(@Param() { id }: OrderKey): Promise<Order> {
    const order = await this.orders.find(id);
    if (!order) throw new NotFoundException(`There is no order ${id}.`);
    return order;
  }
}
