import { Module } from '@nestjs/common';
import { EventEmitterModule } from '@nestjs/event-emitter';
import { AsyncModule, type AsyncModuleOptions } from 'nestjs-async';
import { BatchModule } from 'nestjs-async/batch';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { DurableModule, postgresOutbox, type DurableModuleOptions } from 'nestjs-async/durable';
import { postgresLockStore, SchedulingModule } from 'nestjs-async/scheduling';
import type { SchedulingModuleOptions } from 'nestjs-async/scheduling';
import { threadPool } from 'nestjs-async/threads';
import { TransactionalEventsModule } from 'nestjs-async/transactions';
import { CHECKOUT_QUEUE, Decision } from '../checkout/checkout.js';
import { Database } from '../database/database.js';
import { EXPORT_QUEUE } from '../exports/exporter.js';
import { labExecutors } from '../lab/lab-executors.js';
import { NotificationsModule } from '../notifications/notifications.module.js';
import { NOTIFY_EXECUTOR } from '../notifications/notifier.js';
import { CPU_EXECUTOR } from '../reports/forecaster.js';
import { Settings } from '../settings/settings.js';
import { UncaughtTaskErrors } from './uncaught-task-errors.js';

// A thread needs compiled code, also when a test runs this file from src.
const REPORT_THREAD = new URL('../../dist/reports/report-thread.module.js', import.meta.url);

/** Redis cannot join a transaction, so its jobs commit to an outbox table and are relayed. */
function jobStore({ source }: Database, settings: Settings): DurableModuleOptions {
  if (!settings.REDIS_URL) return { database: source };
  return {
    engine: bullmqEngine({ connection: settings.REDIS_URL, prefix: settings.REDIS_PREFIX }),
    outbox: postgresOutbox(source),
  };
}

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
          [CPU_EXECUTOR]: threadPool({
            entry: REPORT_THREAD,
            threads: 1,
            queueCapacity: 4,
            timeout: '1m',
          }),
          ...labExecutors,
        },
        onUncaughtError: (error, task) => errors.handle(error, task),
        shutdownTimeout: settings.SHUTDOWN_TIMEOUT,
      }),
    }),

    EventEmitterModule.forRoot(),
    TransactionalEventsModule.forRoot(),

    DurableModule.forRootAsync({
      inject: [Database, Settings],
      useFactory: (database: Database, settings: Settings): DurableModuleOptions => ({
        ...jobStore(database, settings),
        classes: [Decision],
        queues: {
          payments: { concurrency: settings.PAYMENT_CONCURRENCY },
          webhooks: { concurrency: 32 },
          [EXPORT_QUEUE]: { concurrency: 2 },
          [CHECKOUT_QUEUE]: {},
          reminders: {},
          broker: {},
          kafka: {},
        },
      }),
    }),

    BatchModule.forRootAsync({
      inject: [Database, Settings],
      useFactory: ({ source }: Database, { LEASE }: Settings) => ({
        database: source,
        lease: LEASE,
      }),
    }),

    SchedulingModule.forRootAsync({
      inject: [Database, Settings],
      useFactory: (database: Database, settings: Settings): SchedulingModuleOptions => ({
        lockStore: postgresLockStore(database.source),
        lease: settings.LEASE,
        jobs: {
          sweep: { fixedDelay: settings.SWEEP_INTERVAL },
          settle: { cron: settings.SETTLEMENT_CRON },
        },
      }),
    }),
  ],
})
export class TasksModule {}
