import { Body, Controller, Get, NotFoundException, Param, Post, Query } from '@nestjs/common';
import { ApiConflictResponse, ApiCreatedResponse, ApiOkResponse } from '@nestjs/swagger';
import { ApiHeader, ApiOperation } from '@nestjs/swagger';
import { DurableJobs } from 'nestjs-async/durable';
import { ApiErrors } from '../openapi/api-errors.js';
import { orderTag } from './order-events.js';
import { NewOrder, OrderJob, OrderKey, PlacedOrder } from './orders.dto.js';
import { PlacementOptions, RolledBack } from './orders.dto.js';
import { OrdersService } from './orders.service.js';

@Controller('orders')
export class OrdersController {
  constructor(
    private readonly orders: OrdersService,
    private readonly jobs: DurableJobs,
  ) {}

  @Post()
  @ApiOperation({ summary: 'Store an order, then charge it and notify the customer' })
  @ApiHeader({ name: 'x-request-id', required: false })
  @ApiHeader({ name: 'x-user', required: false })
  @ApiCreatedResponse({ type: PlacedOrder })
  @ApiConflictResponse({ type: RolledBack, description: 'With rollback=true. Nothing is stored.' })
  @ApiErrors({
    400: 'The body or an option is not valid.',
    503: 'With notify=sync, the notifier was full. The order has been stored.',
  })
  place(@Body() order: NewOrder, @Query() options: PlacementOptions): Promise<PlacedOrder> {
    return this.orders.place(order, options);
  }

  @Get(':id')
  @ApiOperation({ summary: 'One order' })
  @ApiOkResponse({ type: PlacedOrder })
  @ApiErrors({ 400: 'The id is not a whole number.', 404: 'There is no such order.' })
  async find(@Param() { id }: OrderKey): Promise<PlacedOrder> {
    const order = await this.orders.find(id);
    if (!order) throw new NotFoundException(`There is no order ${id}.`);
    return order;
  }

  @Get(':id/jobs')
  @ApiOperation({ summary: "What has become of an order's jobs, found by their tag" })
  @ApiOkResponse({ type: [OrderJob], description: 'The newest first.' })
  @ApiErrors({ 400: 'The id is not a whole number.' })
  async listJobs(@Param() { id: orderId }: OrderKey): Promise<OrderJob[]> {
    const { items } = await this.jobs.list({ tag: orderTag({ orderId }) });
    return items.map(({ id, name, state, runAt, attempts, error }) => ({
      id,
      name,
      state,
      runAt,
      attempts: attempts.length,
      error: error?.message,
    }));
  }
}
