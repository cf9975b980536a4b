import { Module } from '@nestjs/common';
import { EventEmitterModule } from '@nestjs/event-emitter';
import { AsyncModule, type AsyncModuleOptions } from 'nestjs-async';
import { TransactionalEventsModule } from 'nestjs-async/transactions';
import { labExecutors } from '../lab/lab-executors.js';
import { NotificationsModule } from '../notifications/notifications.module.js';
import { NOTIFY_EXECUTOR } from '../notifications/notifier.js';
import { Settings } from '../settings/settings.js';
import { UncaughtTaskErrors } from './uncaught-task-errors.js';

@Module({
  imports: [NotificationsModule],
  providers: [UncaughtTaskErrors],
  exports: [UncaughtTaskErrors],
})
class UncaughtTaskErrorsModule {}

/** Configures nestjs-async. The features need only its decorators. */
@Module({
  imports: [
    AsyncModule.forRootAsync({
      imports: [UncaughtTaskErrorsModule],
      inject: [Settings, UncaughtTaskErrors],
      useFactory: (settings: Settings, errors: UncaughtTaskErrors): AsyncModuleOptions => ({
        executors: {
          [NOTIFY_EXECUTOR]: {
            concurrency: settings.NOTIFY_CONCURRENCY,
            queueCapacity: settings.NOTIFY_QUEUE_CAPACITY,
          },
          ...labExecutors,
        },
        onUncaughtError: (error, task) => errors.handle(error, task),
        shutdownTimeout: settings.SHUTDOWN_TIMEOUT,
      }),
    }),

    EventEmitterModule.forRoot(),
    TransactionalEventsModule.forRoot(),
  ],
})
export class TasksModule {}
