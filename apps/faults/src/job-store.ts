import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { AsyncModule } from 'nestjs-async';
import { bullmqEngine } from 'nestjs-async/bullmq';
import { Cluster } from 'ioredis';
import { DurableJobs, DurableModule, postgresOutbox } from 'nestjs-async/durable';
import type { JobFilter, JobState } from 'nestjs-async/durable';

export const REDIS_PREFIX = '{faults}';

export const UNFINISHED: JobState[] = ['waiting', 'delayed', 'running'];

@Module({})
class JobStoreModule {}

/** Looks at the cluster's jobs on either engine, from an application that runs none of them. */
export class JobStore {
  private constructor(
    private readonly jobs: DurableJobs,
    readonly close: () => Promise<void>,
  ) {}

  /** @param redis its URL, or those of a cluster's nodes with commas between */
  static async open(database: string, redis: string | undefined): Promise<JobStore> {
    const connection = redis?.includes(',')
      ? new Cluster(redis.split(','), { lazyConnect: true })
      : redis;
    const store = connection
      ? {
          engine: bullmqEngine({ connection, prefix: REDIS_PREFIX }),
          outbox: postgresOutbox(database),
        }
      : { database };
    const imports = [AsyncModule.forRoot(), DurableModule.forRoot({ ...store, workers: false })];
    const root = { module: JobStoreModule, imports };
    const app = await NestFactory.createApplicationContext(root, { logger: ['error'] });
    return new JobStore(app.get(DurableJobs), () => app.close());
  }

  count(filter: JobFilter): Promise<number> {
    return this.jobs.count(filter);
  }

  /** The records of the first workflows that match, each with its steps. */
  async describe(filter: JobFilter, limit: number): Promise<object[]> {
    const { items } = await this.jobs.list({ ...filter, limit });
    return Promise.all(
      items.map(async (job) => ({ ...job, steps: await this.jobs.steps(job.id) })),
    );
  }

  /** The committed jobs that have not reached their queue. */
  async backlog(): Promise<number> {
    const { outboxBacklog, isReachable, error } = await this.jobs.health();
    if (!isReachable) throw new Error(`The jobs cannot be counted: ${error}`);
    return outboxBacklog ?? 0;
  }

  /** Counts in the order of `kinds`, so name a job before the one that it stores. */
  async unfinished(...kinds: JobFilter[]): Promise<number> {
    let count = 0;
    for (const kind of kinds) {
      count += (await this.backlog()) + (await this.count({ ...kind, state: UNFINISHED }));
    }
    return count;
  }
}
