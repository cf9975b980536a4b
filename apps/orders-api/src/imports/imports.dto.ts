import { ApiProperty, ApiPropertyOptional } from '@nestjs/swagger';
import { Matches } from 'class-validator';
import type { ExecutionStatus } from 'nestjs-async/batch';
import { IsEncoding } from '../validation/validators.js';

export class ImportKey {
  @ApiProperty({ example: '1' })
  @Matches(/^\d{1,18}$/, { message: 'id must be a whole number' })
  id!: string;
}

export class ImportOptions {
  @ApiPropertyOptional({ default: 'utf-8', description: 'Such as windows-1252 or euc-kr.' })
  @IsEncoding()
  encoding: string = 'utf-8';
}

export class Upload {
  @ApiProperty({ format: 'binary', description: 'With the columns customer, item and quantity.' })
  file!: string;
}

export class BadRow {
  @ApiProperty({ example: 3, description: 'As a spreadsheet numbers it.' })
  row!: number;

  @ApiProperty({ example: 'quantity must be a whole number from 1 to 1000' })
  problem!: string;

  @ApiPropertyOptional({ example: { customer: 'c-2', item: 'tea', quantity: 'two' } })
  values?: Record<string, string>;
}

export class ImportReport {
  @ApiProperty({ enum: ['waiting', 'running', 'completed', 'failed', 'stopped'] })
  status!: ExecutionStatus;

  @ApiProperty({ example: 2 }) imported!: number;
  @ApiProperty({ type: [BadRow] }) badRows!: BadRow[];
  @ApiPropertyOptional({ description: 'Why the import has failed as a whole.' }) error?: string;
}
