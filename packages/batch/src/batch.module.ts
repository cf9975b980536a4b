import { Module } from '@nestjs/common';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { defineCompanion } from 'nestjs-async/internal';
import { openDatabase } from 'nestjs-async/internal/sql';
import { parseBatchOptions, type BatchModuleOptions } from './batch-options.js';
import { EXECUTOR } from './job/batch-worker.js';
import { DatabaseJobLauncher } from './job/database-job-launcher.js';
import { JobLauncher } from './job/job-launcher.js';

async function create(runtime: AsyncRuntime, options: BatchModuleOptions): Promise<JobLauncher> {
  const settings = parseBatchOptions(options);
  // A job uses two connections at most, so four leave room for other work in a pool of ten.
  runtime.executors.ensure(EXECUTOR, { concurrency: 4, queueCapacity: 1000 });
  runtime.executors.requireEventLoop(EXECUTOR, 'A batch job');
  const database = await openDatabase(settings.database, 'BatchModule');
  const launcher = new DatabaseJobLauncher(runtime, database, settings);
  runtime.offers.add('batch', launcher);
  return launcher;
}

/** Global. Import it once, with `forRoot` or `forRootAsync`. */
@Module({})
export class BatchModule extends defineCompanion<BatchModuleOptions>({
  name: 'BatchModule',
  needs: 'database',
  provide: JobLauncher,
  create,
}) {}
