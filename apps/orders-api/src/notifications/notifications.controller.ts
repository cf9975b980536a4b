import { Controller, Get, Query, Sse, type MessageEvent } from '@nestjs/common';
import { ApiOkResponse, ApiOperation, ApiProduces } from '@nestjs/swagger';
import { TaskEvents, type TaskEvent } from 'nestjs-async';
import { mergeMap, type Observable } from 'rxjs';
import { ApiErrors } from '../openapi/api-errors.js';
import { orderOf } from '../orders/order-events.js';
import { FailedNotifications } from './failed-notifications.js';
import { CustomerQuery, FailedNotification, NotificationEvent } from './notifications.dto.js';
import { NOTIFY_EXECUTOR } from './notifier.js';

const HOW_TO_READ = `The answer never ends, so "Try it out" cannot show it. Read it with
\`curl -N 'localhost:3000/notifications/stream?customer=c-1'\`, or in a browser with
\`new EventSource(url).onmessage = ({ data }) => console.log(JSON.parse(data))\`.

To cause an event, set \`failureRate\` to 1 with \`PUT /gateway\` and place an order. A stream tells
only of the instance that serves it, and repeats nothing after a reconnect.`;

@Controller('notifications')
export class NotificationsController {
  constructor(
    private readonly failed: FailedNotifications,
    private readonly taskEvents: TaskEvents,
  ) {}

  @Get('failed')
  @ApiOperation({ summary: 'The 100 oldest notifications that wait for the sweep' })
  @ApiOkResponse({ type: [FailedNotification] })
  listFailed(): Promise<FailedNotification[]> {
    return this.failed.oldest(100);
  }

  @Sse('stream')
  @ApiOperation({
    summary: "Server-sent events for a customer's rejected and failed notifications",
    description: HOW_TO_READ,
  })
  @ApiProduces('text/event-stream')
  @ApiOkResponse({ type: NotificationEvent, description: 'The `data` of each event, as JSON.' })
  @ApiErrors({ 400: 'There is no customer.' })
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
  return [{ data: { orderId: order.orderId, outcome } satisfies NotificationEvent }];
}
