import { Body, Controller, Get, HttpCode, HttpStatus, Param, Post } from '@nestjs/common';
import { NotFoundException } from '@nestjs/common';
import { ApiAcceptedResponse, ApiNoContentResponse, ApiOkResponse } from '@nestjs/swagger';
import { ApiOperation } from '@nestjs/swagger';
import { DurableJobs, JobNotFoundError } from 'nestjs-async/durable';
import { ApiErrors } from '../openapi/api-errors.js';
import { orderTag } from '../orders/order-events.js';
import { amountOf, NewOrder, OrderKey } from '../orders/orders.dto.js';
import { CheckoutState, NewDecision } from './checkout.dto.js';
import { Checkout, Decision } from './checkout.js';

@Controller('checkouts')
export class CheckoutController {
  constructor(
    private readonly checkout: Checkout,
    private readonly jobs: DurableJobs,
  ) {}

  @Post()
  @HttpCode(HttpStatus.ACCEPTED)
  @ApiOperation({ summary: 'Charge for an order, which then waits for an approval' })
  @ApiAcceptedResponse({ type: CheckoutState })
  @ApiErrors({ 400: 'The body is not valid.' })
  begin(@Body() order: NewOrder): Promise<CheckoutState> {
    return this.checkout.begin({ ...order, amountCents: amountOf(order) });
  }

  @Get(':id')
  @ApiOperation({ summary: 'How far a checkout is' })
  @ApiOkResponse({ type: CheckoutState })
  @ApiErrors({ 400: 'The id is not a whole number.', 404: 'There is no such checkout.' })
  async find(@Param() { id }: OrderKey): Promise<CheckoutState> {
    const checkout = await this.checkout.find(id);
    if (!checkout) throw new NotFoundException(`There is no checkout ${id}.`);
    return checkout;
  }

  @Post(':id/decision')
  @HttpCode(HttpStatus.NO_CONTENT)
  @ApiOperation({ summary: 'Approve a checkout, or have it refunded' })
  @ApiNoContentResponse({ description: 'The decision is stored. The first one counts.' })
  @ApiErrors({ 400: 'The id or the body is not valid.', 404: 'No such checkout is under way.' })
  async decide(@Param() { id }: OrderKey, @Body() { isApproved }: NewDecision): Promise<void> {
    try {
      await this.jobs.signal({ tag: orderTag({ orderId: id }) }, new Decision(isApproved));
    } catch (error) {
      if (!(error instanceof JobNotFoundError)) throw error;
      throw new NotFoundException(`No checkout ${id} is under way.`);
    }
  }
}
