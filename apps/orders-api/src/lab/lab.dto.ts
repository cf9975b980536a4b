import { ApiPropertyOptional } from '@nestjs/swagger';
import { ParseWhole } from '../validation/validators.js';

export class LoadQuery {
  @ApiPropertyOptional({ default: 500 })
  @ParseWhole(1, 10_000)
  orders: number = 500;
}

export class SampleDayQuery {
  @ApiPropertyOptional({ default: 50_000 })
  @ParseWhole(1, 200_000)
  orders: number = 50_000;
}
