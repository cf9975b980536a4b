import { applyDecorators } from '@nestjs/common';
import { ApiProperty, ApiPropertyOptional } from '@nestjs/swagger';
import { Transform, Type } from 'class-transformer';
import { IsBoolean, IsIn, IsInt, Matches, Max, Min } from 'class-validator';

const NOTIFY_MODES = ['async', 'sync', 'none'] as const;

export function IsName(example: string): PropertyDecorator {
  return applyDecorators(
    ApiProperty({ type: String, example }),
    Matches(/^(?=.*\S)\P{Cc}{1,100}$/u, {
      message: '$property must be a line of text, of 1 to 100 characters',
    }),
  );
}

export class NewOrder {
  @IsName('c-1')
  customer!: string;

  @IsName('tea')
  item!: string;

  @ApiProperty({ example: 1 })
  @IsInt()
  @Min(1)
  @Max(1000)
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
  @Type(() => Number)
  @IsInt()
  @Min(1)
  @Max(2 ** 31 - 1)
  id!: number;
}
