import { ApiProperty, ApiPropertyOptional } from '@nestjs/swagger';
import { IsUUID } from 'class-validator';
import type { JobState } from 'nestjs-async/durable';
import { JOB_STATES } from '../orders/orders.dto.js';
import { IsName } from '../validation/validators.js';

export class ExportKey {
  @ApiProperty({ format: 'uuid' })
  @IsUUID('loose')
  id!: string;
}

export class ExportProgress {
  @ApiProperty({ example: 12_000 }) done!: number;
  @ApiProperty({ example: 50_000 }) total!: number;
}

export class ExportResult {
  @ApiProperty({ example: 50_000 }) orders!: number;
  @ApiProperty({ description: 'The path of the CSV file.' }) file!: string;
}

export class ExportStatus extends ExportKey {
  @ApiProperty({ enum: JOB_STATES }) state!: JobState;
  @ApiPropertyOptional() progress?: ExportProgress;
  @ApiPropertyOptional() result?: ExportResult;
  @ApiPropertyOptional({ description: 'Why its latest attempt failed.' }) error?: string;
}

export class ExportTiming {
  @ApiProperty({ example: '0 0 9 * * MON' })
  @IsName()
  cron!: string;

  @ApiPropertyOptional({ default: 'UTC', example: 'Asia/Seoul' })
  @IsName()
  zone: string = 'UTC';
}

export class NextExport {
  @ApiPropertyOptional({ type: Date, description: 'Absent while the schedule is paused.' })
  nextRunAt?: Date;
}
