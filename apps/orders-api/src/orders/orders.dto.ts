import { ApiProperty, ApiPropertyOptional } from '@nestjs/swagger';
import { Transform } from 'class-transformer';
import { IsBoolean, IsIn } from 'class-validator';
import type { JobState } from 'nestjs-async/durable';
import { IsName, IsWhole, ParseWhole } from '../validation/validators.js';

export const JOB_STATES = ['waiting', 'delayed', 'running', 'completed', 'dead', 'cancelled'];

const NOTIFY_MODES = ['async', 'sync', 'none'] as const;
const UNIT_PRICE_CENTS = 450;

export class NewOrder {
  @ApiProperty({ example: 'c-1' })
  @IsName()
  customer!: string;

  @ApiProperty({ example: 'tea' })
  @IsName()
  item!: string;

  @ApiProperty({ example: 1 })
  @IsWhole(1, 1000)
  quantity!: number;
}

export function amountOf({ quantity }: NewOrder): number {
  return quantity * UNIT_PRICE_CENTS;
}

export class PlacementOptions {
  @ApiPropertyOptional({ enum: NOTIFY_MODES, default: 'async' })
  @IsIn(NOTIFY_MODES)
  notify: (typeof NOTIFY_MODES)[number] = 'async';

  @ApiPropertyOptional({ default: false, description: 'Fail just before the commit.' })
  @Transform(({ value }: { value: unknown }) => value === 'true' || (value !== 'false' && value))
  @IsBoolean({ message: 'rollback must be true or false' })
  rollback: boolean = false;
}

export class OrderKey {
  @ApiProperty({ example: 1 })
  @ParseWhole(1, 2 ** 31 - 1)
  id!: number;
}

export class PlacedOrder extends NewOrder {
  @ApiProperty({ example: 1 }) id!: number;
  @ApiProperty({ example: 450 }) amountCents!: number;
  @ApiProperty() requestId!: string;
  @ApiProperty({ example: 'anonymous' }) placedBy!: string;
  @ApiProperty() placedAt!: Date;

  @ApiProperty({
    type: Date,
    nullable: true,
    description: 'Set once its payment has gone through.',
  })
  chargedAt!: Date | null;
}

export class RolledBack {
  @ApiProperty({ example: 'Rolled back, as asked.' }) message!: string;
  @ApiProperty({ example: 1 }) orderId!: number;
}

export class OrderJob {
  @ApiProperty({ format: 'uuid' }) id!: string;
  @ApiProperty({ example: 'Payments.charge' }) name!: string;
  @ApiProperty({ enum: JOB_STATES }) state!: JobState;
  @ApiProperty({ description: 'When it is due, or last became so.' }) runAt!: Date;
  @ApiProperty({ example: 1 }) attempts!: number;
  @ApiPropertyOptional({ description: 'Why its latest attempt failed.' }) error?: string;
}
