import { Controller, Get, Inject, Query } from '@nestjs/common';
import { ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { desc } from 'drizzle-orm';
import { DRIZZLE } from '../database/database.module.js';
import { orders, type Drizzle } from '../database/schema.js';
import { ApiErrors } from '../openapi/api-errors.js';
import { Forecaster } from './forecaster.js';
import { ReportQuery, SalesReport } from './reports.dto.js';

@Controller('reports')
export class ReportsController {
  constructor(
    @Inject(DRIZZLE) private readonly drizzle: Drizzle,
    private readonly forecaster: Forecaster,
  ) {}

  @Get('sales')
  @ApiOperation({ summary: 'The latest 1,000 orders, and a forecast simulated on a worker thread' })
  @ApiOkResponse({ type: SalesReport })
  @ApiErrors({ 400: 'simulations is out of its range.', 503: 'Four reports are waiting already.' })
  async sales(@Query() { simulations }: ReportQuery): Promise<SalesReport> {
    const latest = await this.drizzle.select().from(orders).orderBy(desc(orders.id)).limit(1000);
    const amounts = latest.map(({ amountCents }) => amountCents);
    return {
      orders: amounts.length,
      revenueCents: amounts.reduce((sum, amount) => sum + amount, 0),
      forecast: await this.forecaster.forecast(amounts, simulations),
    };
  }
}
