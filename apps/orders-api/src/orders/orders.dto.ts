import { ApiProperty, ApiPropertyOptional } from '@nestjs/swagger';
import { Transform } from 'class-transformer';
import { IsBoolean, IsIn } from 'class-validator';
import { IsName, IsWhole, ParseWhole } from '../validation/validators.js';

const NOTIFY_MODES = ['async', 'sync', 'none'] as const;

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
