import { Injectable } from '@nestjs/common';
import { TaskAbandonedError, TaskRejectedError, type TaskInfo } from 'nestjs-async';
import { PinoLogger } from 'nestjs-pino';
import { FailedNotifications } from '../notifications/failed-notifications.js';
import { NOTIFY_EXECUTOR } from '../notifications/notifier.js';
import { orderOf } from '../orders/order-events.js';

/** Where every failure ends up that has no caller waiting for it. */
@Injectable()
export class UncaughtTaskErrors {
  constructor(
    private readonly logger: PinoLogger,
    private readonly failedNotifications: FailedNotifications,
  ) {}

  async handle(error: unknown, task: TaskInfo): Promise<void> {
    const orderId = orderOf(task)?.orderId;
    this.logger.error({ task: task.name, orderId, err: error }, 'Uncaught task error');

    // @Recover never sees a call that a full executor refused, or that shutdown cut off.
    const wasTurnedAway = error instanceof TaskRejectedError || error instanceof TaskAbandonedError;
    if (wasTurnedAway && task.executor === NOTIFY_EXECUTOR && orderId !== undefined) {
      await this.failedNotifications
        .keep(orderId, error)
        .catch((err: unknown) => this.logger.warn({ orderId, err }, 'Notification not kept'));
    }
  }
}
