import { Controller, Get, Query, Sse, type MessageEvent } from '@nestjs/common';
import { ApiOperation, ApiProperty } from '@nestjs/swagger';
import { TaskEvents, type TaskEvent } from 'nestjs-async';
import { mergeMap, type Observable } from 'rxjs';
import { orderOf } from '../orders/order-events.js';
import { IsName } from '../validation/validators.js';
import { FailedNotifications, type FailedNotification } from './failed-notifications.js';
import { NOTIFY_EXECUTOR } from './notifier.js';

class CustomerQuery {
  @ApiProperty({ example: 'c-1' })
  @IsName()
  customer!: string;
}

@Controller('notifications')
export class NotificationsController {
  constructor(
    private readonly failed: FailedNotifications,
    private readonly taskEvents: TaskEvents,
  ) {}

  @Get('failed')
  @ApiOperation({ summary: 'The 100 oldest notifications that wait for the sweep' })
  listFailed(): Promise<FailedNotification[]> {
    return this.failed.oldest(100);
  }

  @Sse('stream')
  @ApiOperation({
    summary: "Server-sent events for a customer's rejected and failed notifications",
  })
  stream(@Query() { customer }: CustomerQuery): Observable<MessageEvent> {
    return this.taskEvents.stream.pipe(mergeMap((event) => messagesFor(customer, event)));
  }
}

function messagesFor(customer: string, event: TaskEvent): MessageEvent[] {
  // 'recovering' follows the last attempt, just before @Recover runs.
  if (event.type !== 'rejected' && event.type !== 'recovering') return [];
  const order = event.task?.executor === NOTIFY_EXECUTOR ? orderOf(event.task) : undefined;
  if (order?.customer !== customer) return [];
  const outcome = event.type === 'rejected' ? 'rejected' : 'failed';
  return [{ data: { orderId: order.orderId, outcome } }];
}
