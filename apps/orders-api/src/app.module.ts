import { Module, ValidationPipe } from '@nestjs/common';
import { APP_PIPE } from '@nestjs/core';
import { ContextModule } from './context/context.module.js';
import { OperatorDashboardModule } from './dashboard/operator-dashboard.module.js';
import { DatabaseModule } from './database/database.module.js';
import { LabModule } from './lab/lab.module.js';
import { LoggingModule } from './logging/logging.module.js';
import { NotificationsModule } from './notifications/notifications.module.js';
import { OrdersModule } from './orders/orders.module.js';
import { SettingsModule } from './settings/settings.module.js';
import { TasksModule } from './tasks/tasks.module.js';

@Module({
  imports: [
    SettingsModule,
    LoggingModule,
    DatabaseModule,
    ContextModule,
    TasksModule,

    OrdersModule,
    NotificationsModule,
    LabModule,
    OperatorDashboardModule,
  ],
  providers: [
    {
      provide: APP_PIPE,
      useValue: new ValidationPipe({
        transform: true,
        whitelist: true,
        forbidNonWhitelisted: true,
      }),
    },
  ],
})
export class AppModule {}
