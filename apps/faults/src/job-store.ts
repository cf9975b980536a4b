import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule } from 'nestjs-async';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { DurableJobs, DurableModule, postgresOutbox } from 'nestjs-async/durable';
import type { JobFilter, JobState } from 'nestjs-async/durable';

export const REDIS_PREFIX = 'faults';

const UNFINISHED: JobState[] = ['waiting', 'delayed', 'running'];

@Module({})
class JobStoreModule {}

/** Looks at the cluster's jobs on either engine, from an application that runs none of them. */
export class JobStore {
  private constructor(
    private readonly jobs: DurableJobs,
    readonly close: () => Promise<void>,
  ) {}

  static async open(database: string, redis: string | undefined): Promise<JobStore> {
    const store = redis
      ? {
          engine: bullmqEngine({ connection: redis, prefix: REDIS_PREFIX }),
          outbox: postgresOutbox(database),
        }
      : { database };
    const imports = [AsyncModule.forRoot(), DurableModule.forRoot({ ...store, workers: false })];
    const root = { module: JobStoreModule, imports };
    const app = await NestFactory.createApplicationContext(root, { logger: ['warn'] });
    return new JobStore(app.get(DurableJobs), () => app.close());
  }

  /** Counts in the order of `kinds`, so name a job before the one that it stores. */
  async unfinished(...kinds: JobFilter[]): Promise<number> {
    let count = 0;
    for (const kind of kinds) {
      const { outboxBacklog, error } = await this.jobs.health();
      if (error) throw new Error(`The jobs cannot be counted: ${error}`);
      count += (outboxBacklog ?? 0) + (await this.jobs.count({ ...kind, state: UNFINISHED }));
    }
    return count;
  }
}
