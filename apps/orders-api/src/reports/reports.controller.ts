import { Controller, Get, Inject, Query } from '@nestjs/common';
import { ApiOperation, ApiPropertyOptional } from '@nestjs/swagger';
import { desc } from 'drizzle-orm';
import { DRIZZLE } from '../database/database.module.js';
import { orders, type Drizzle } from '../database/schema.js';
import { ParseWhole } from '../validation/validators.js';
import { Forecaster, type Forecast } from './forecaster.js';

class ReportQuery {
  @ApiPropertyOptional({ default: 100_000 })
  @ParseWhole(1, 1_000_000)
  simulations: number = 100_000;
}

interface SalesReport {
  orders: number;
  revenueCents: number;
  forecast: Forecast;
}

@Controller('reports')
export class ReportsController {
  constructor(
    @Inject(DRIZZLE) private readonly drizzle: Drizzle,
    private readonly forecaster: Forecaster,
  ) {}

  @Get('sales')
  @ApiOperation({ summary: 'The latest 1,000 orders, and a forecast simulated on a worker thread' })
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
