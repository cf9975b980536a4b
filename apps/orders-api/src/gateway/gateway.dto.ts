import { ApiProperty, ApiPropertyOptional } from '@nestjs/swagger';
import { IsNumber, Max, Min } from 'class-validator';
import { IsWhole } from '../validation/validators.js';

export class GatewayBehaviour {
  @ApiPropertyOptional({ default: 560 })
  @IsWhole(0, 60_000)
  latencyMillis: number = 560;

  @ApiPropertyOptional({ default: 0, description: 'The share of calls that get a 503.' })
  @IsNumber()
  @Min(0)
  @Max(1)
  failureRate: number = 0;

  @ApiPropertyOptional({ default: 0, description: 'The share of payments that get a 402.' })
  @IsNumber()
  @Min(0)
  @Max(1)
  declineRate: number = 0;
}

export class GatewayCall {
  @ApiProperty({ enum: ['/notifications', '/payments', '/refunds', '/webhooks', '/reminders'] })
  path?: string;
  @ApiPropertyOptional() requestId?: string;
  @ApiPropertyOptional() user?: string;
  @ApiPropertyOptional() idempotencyKey?: string;
  @ApiProperty({ example: { orderId: 1, customer: 'c-1', item: 'tea' } }) body: unknown;
  @ApiProperty({ example: 200 }) status!: number;
}
