import { Module, ValidationPipe, type DynamicModule, type Type } from '@nestjs/common';
import { ConditionalModule } from '@nestjs/config';
import { APP_PIPE } from '@nestjs/core';
import { KafkaModule } from './broker/kafka.module.js';
import { RabbitMqModule } from './broker/rabbitmq.module.js';
import { CheckoutModule } from './checkout/checkout.module.js';
import { ContextModule } from './context/context.module.js';
import { OperatorDashboardModule } from './dashboard/operator-dashboard.module.js';
import { DatabaseModule } from './database/database.module.js';
import { ExportsModule } from './exports/exports.module.js';
import { HealthModule } from './health/health.module.js';
import { ImportsModule } from './imports/imports.module.js';
import { LabModule } from './lab/lab.module.js';
import { LoggingModule } from './logging/logging.module.js';
import { NotificationsModule } from './notifications/notifications.module.js';
import { OrdersModule } from './orders/orders.module.js';
import { RemindersModule } from './reminders/reminders.module.js';
import { ReportsModule } from './reports/reports.module.js';
import { SettingsModule } from './settings/settings.module.js';
import { NightlySettlementModule } from './settlement/nightly-settlement.module.js';
import { TasksModule } from './tasks/tasks.module.js';

function whenSet(variable: string, module: Type): Promise<DynamicModule> {
  const isSet = (environment: NodeJS.ProcessEnv): boolean => Boolean(environment[variable]?.trim());
  return ConditionalModule.registerWhen(module, isSet, { debug: false });
}

@Module({
  imports: [
    SettingsModule,
    LoggingModule,
    DatabaseModule.forRoot('orders'),
    ContextModule,
    TasksModule,

    OrdersModule,
    NotificationsModule,
    RemindersModule,
    CheckoutModule,
    whenSet('AMQP_URL', RabbitMqModule),
    whenSet('KAFKA_BROKERS', KafkaModule),
    ExportsModule,
    ImportsModule,
    NightlySettlementModule,
    ReportsModule,
    LabModule,
    HealthModule,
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
