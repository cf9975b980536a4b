import { Module } from '@nestjs/common';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { defineCompanion } from 'nestjs-async/internal';
import { openDatabase } from 'nestjs-async/internal/sql';
import { parseBatchOptions, type BatchModuleOptions } from './batch-options.js';
import { DatabaseJobLauncher } from './job/database-job-launcher.js';
import { JobLauncher } from './job/job-launcher.js';

async function create(runtime: AsyncRuntime, options: BatchModuleOptions): Promise<JobLauncher> {
  const settings = parseBatchOptions(options);
  const database = await openDatabase(settings.database, 'BatchModule');
  const launcher = new DatabaseJobLauncher(runtime, database, settings);
  runtime.offers.add('batch', launcher);
  return launcher;
}

/** Global. Import it once, with `forRoot` or `forRootAsync`. */
@Module({})
export class BatchModule extends defineCompanion<BatchModuleOptions>({
  name: 'BatchModule',
  provide: JobLauncher,
  parts: [[Symbol.for('nestjs-async:JobLauncher'), (launcher) => launcher]],
  create,
}) {}
