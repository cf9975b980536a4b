import { ApiPropertyOptional } from '@nestjs/swagger';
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
}
