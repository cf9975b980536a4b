import { ApiProperty } from '@nestjs/swagger';
import { PlacedOrder } from '../orders/orders.dto.js';
import { IsName } from '../validation/validators.js';

export class CustomerQuery {
  @ApiProperty({ example: 'c-1' })
  @IsName()
  customer!: string;
}

export class FailedNotification {
  @ApiProperty() order!: PlacedOrder;
  @ApiProperty({ example: 'The gateway answered 503.' }) reason!: string;
  @ApiProperty() failedAt!: Date;
}

export class NotificationEvent {
  @ApiProperty({ example: 1 })
  orderId!: number;

  @ApiProperty({ enum: ['failed', 'rejected'], description: 'Rejected: the executor was full.' })
  outcome!: 'failed' | 'rejected';
}
