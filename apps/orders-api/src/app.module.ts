import { Module, ValidationPipe } from '@nestjs/common';
import { ConditionalModule } from '@nestjs/config';
import { APP_PIPE } from '@nestjs/core';
import { BrokerModule } from './broker/broker.module.js';
import { ContextModule } from './context/context.module.js';
import { OperatorDashboardModule } from './dashboard/operator-dashboard.module.js';
import { DatabaseModule } from './database/database.module.js';
import { LabModule } from './lab/lab.module.js';
import { LoggingModule } from './logging/logging.module.js';
import { NotificationsModule } from './notifications/notifications.module.js';
import { OrdersModule } from './orders/orders.module.js';
import { ReportsModule } from './reports/reports.module.js';
import { SettingsModule } from './settings/settings.module.js';
import { NightlySettlementModule } from './settlement/nightly-settlement.module.js';
import { TasksModule } from './tasks/tasks.module.js';

@Module({
  imports: [
    SettingsModule,
    LoggingModule,
    DatabaseModule.forRoot('orders'),
    ContextModule,
    TasksModule,

    OrdersModule,
    NotificationsModule,
    ConditionalModule.registerWhen(BrokerModule, ({ AMQP_URL }) => Boolean(AMQP_URL?.trim()), {
      debug: false,
    }),
    NightlySettlementModule,
    ReportsModule,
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
