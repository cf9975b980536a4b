import { ApiProperty, ApiPropertyOptional } from '@nestjs/swagger';
import { ParseWhole } from '../validation/validators.js';

export class ReportQuery {
  @ApiPropertyOptional({ default: 100_000 })
  @ParseWhole(1, 1_000_000)
  simulations: number = 100_000;
}

/** The revenue of the next 1,000 orders. */
export class Forecast {
  @ApiProperty({ description: 'The 5th percentile.' }) lowCents!: number;
  @ApiProperty({ description: 'The median.' }) likelyCents!: number;
  @ApiProperty({ description: 'The 95th percentile.' }) highCents!: number;
  @ApiProperty({ example: 1, description: '0 would be the main thread.' }) threadId!: number;
  @ApiPropertyOptional({ example: 'anonymous' }) requestedBy?: string;
}

export class SalesReport {
  @ApiProperty({ example: 1000 }) orders!: number;
  @ApiProperty({ example: 450_000 }) revenueCents!: number;
  @ApiProperty({ description: 'The revenue of the next 1,000 orders.' }) forecast!: Forecast;
}
