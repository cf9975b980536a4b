import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { isDateString } from 'class-validator';
import { Presets, SingleBar } from 'cli-progress';
import { AsyncModule, TaskEvents } from 'nestjs-async';
import { JobAlreadyCompletedError, JobAlreadyRunningError, JobLauncher } from 'nestjs-async/batch';
import { BatchModule, type JobResult } from 'nestjs-async/batch';
import { DatabaseModule } from './database/database.module.js';
import { Database } from './database/database.js';
import { Settings } from './settings/settings.js';
import { SettingsModule } from './settings/settings.module.js';
import { OrderDays } from './settlement/order-days.js';
import { SETTLEMENT } from './settlement/settlement.job.js';
import { SettlementModule } from './settlement/settlement.module.js';

@Module({
  imports: [
    SettingsModule,
    DatabaseModule.forRoot('settle'),
    AsyncModule.forRoot(),
    BatchModule.forRootAsync({
      inject: [Database, Settings],
      useFactory: ({ source }: Database, { LEASE }: Settings) => ({
        database: source,
        lease: LEASE,
        // This command runs the day that it is asked for, and takes up no other interrupted one.
        pollInterval: '1d',
      }),
    }),
    SettlementModule,
  ],
})
class SettleModule {}

function readArguments(): { day: string; orders: number } {
  const yesterday = new Date(Date.now() - 86_400_000).toISOString().slice(0, 10);
  const { day, orders } = parseArgs({
    options: {
      day: { type: 'string', default: yesterday },
      orders: { type: 'string', default: '300000' },
    },
  }).values;
  const isDay = /^\d{4}-\d\d-\d\d$/.test(day) && isDateString(day, { strict: true });
  if (isDay && day <= yesterday && /^[1-9]\d{0,7}$/.test(orders))
    return { day, orders: Number(orders) };
  console.error(
    `--day takes a past day such as ${yesterday}, and --orders a count such as 300000.`,
  );
  process.exit(2);
}

/** @returns a function that takes the bar away */
function showProgress(events: TaskEvents): () => void {
  const format = '{bar} {percentage}% | {value} of {total} | {rate} a second | {seconds} s left';
  const bar = new SingleBar({ format, noTTYOutput: true, linewrap: true }, Presets.shades_classic);
  events.stream.subscribe((event) => {
    if (event.type !== 'batch.progress') return;
    const { read, total = read, itemsPerSecond, millisLeft = 0 } = event;
    const pace = { rate: Math.round(itemsPerSecond), seconds: Math.ceil(millisLeft / 1000) };
    if (bar.isActive) return bar.update(read, pace);
    const done = read - event.chunk.read;
    if (done > 0) console.log(`Resuming after ${done} orders.`);
    bar.start(total, read, pace);
  });
  return () => bar.stop();
}

/** A killed run keeps the job until its lease lapses, as nobody can tell it from a slow one. */
async function runWhenFree(launcher: JobLauncher, day: string): Promise<JobResult> {
  for (;;) {
    try {
      return await launcher.run(SETTLEMENT, { day });
    } catch (error) {
      if (!(error instanceof JobAlreadyRunningError)) throw error;
      const seconds = Math.ceil(error.leaseMillisLeft / 1000);
      console.log(`An earlier run holds the job. Waiting ${seconds} s in case it was killed.`);
      await sleep(seconds * 1000);
    }
  }
}

const { day, orders } = readArguments();
console.log(`Settling ${day}. Press Ctrl-C or kill -9 ${process.pid}, then run this again.`);
const app = await NestFactory.createApplicationContext(SettleModule, { logger: ['warn'] });
app.enableShutdownHooks();
try {
  await app.get(OrderDays).seed(day, orders);
  const hideProgress = showProgress(app.get(TaskEvents));
  const { status, steps, error } = await runWhenFree(app.get(JobLauncher), day).finally(
    hideProgress,
  );
  if (status === 'failed') throw error;
  console.log(`The job has ${status}, with ${steps[0]?.written ?? 0} orders settled.`);
} catch (error) {
  if (!(error instanceof JobAlreadyCompletedError)) throw error;
  console.log(`${day} is settled already. Pick another day: npm run settle -- --day YYYY-MM-DD`);
} finally {
  await app.close();
}
