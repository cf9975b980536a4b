import { ApiProperty } from '@nestjs/swagger';
import { IsBoolean } from 'class-validator';
import { checkouts, type CheckoutStatus } from '../database/schema.js';

export class CheckoutState {
  @ApiProperty({ example: 1, description: 'The id that its order gets.' }) orderId!: number;
  @ApiProperty({ enum: checkouts.status.enumValues }) status!: CheckoutStatus;
}

export class NewDecision {
  @ApiProperty()
  @IsBoolean()
  isApproved!: boolean;
}
