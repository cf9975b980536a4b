import { Module } from '@nestjs/common';
import { GatewayModule } from '../gateway/gateway.module.js';
import { FailedNotifications } from './failed-notifications.js';
import { NotificationSweep } from './notification-sweep.js';
import { NotificationsController } from './notifications.controller.js';
import { Notifier } from './notifier.js';

@Module({
  imports: [GatewayModule],
  controllers: [NotificationsController],
  providers: [Notifier, NotificationSweep, FailedNotifications],
  exports: [Notifier, FailedNotifications],
})
export class NotificationsModule {}
