import { Controller, Delete, HttpCode, HttpStatus, NotFoundException, Param } from '@nestjs/common';
import { ApiNoContentResponse, ApiOperation } from '@nestjs/swagger';
import { ApiErrors } from '../openapi/api-errors.js';
import { OrderKey } from '../orders/orders.dto.js';
import { Reminders } from './reminders.js';

@Controller('orders/:id/reminder')
export class RemindersController {
  constructor(private readonly reminders: Reminders) {}

  @Delete()
  @HttpCode(HttpStatus.NO_CONTENT)
  @ApiOperation({ summary: 'The order has been collected, so cancel its reminder' })
  @ApiNoContentResponse({ description: 'The reminder will not be sent.' })
  @ApiErrors({ 400: 'The id is not a whole number.', 404: 'No reminder is waiting for it.' })
  async cancel(@Param() { id }: OrderKey): Promise<void> {
    const wasWaiting = await this.reminders.cancel(id);
    if (!wasWaiting) throw new NotFoundException(`No reminder is waiting for order ${id}.`);
  }
}
