import { ApiProperty, ApiPropertyOptional } from '@nestjs/swagger';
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

export class SampleDay {
  @ApiProperty({ format: 'date' }) day!: string;
  @ApiProperty({ example: '1' }) executionId!: string;
}

const WORKER = { type: String, nullable: true, example: null };

/** `null` means that the call ran in its caller. */
export class CallWorkers {
  @ApiProperty({ ...WORKER, example: 'default-1' }) injected!: string | null;
  @ApiProperty(WORKER) new!: string | null;
  @ApiProperty(WORKER) self!: string | null;
}

export class TrialResult {
  @ApiProperty({ example: 10 }) task!: number;
  @ApiProperty({ description: 'Whether accepted() resolved.' }) accepted!: boolean;
  @ApiProperty({ ...WORKER, description: 'null if the task never ran.' }) worker!: string | null;
}

export class SupplierAnswer {
  @ApiProperty({ example: 'assam' }) supplier!: string;
  @ApiPropertyOptional({ example: 410 }) priceCents?: number;
  @ApiPropertyOptional({ example: 'default-1' }) worker?: string;
  @ApiPropertyOptional({ description: 'In place of the price and the worker.' }) error?: string;
}
