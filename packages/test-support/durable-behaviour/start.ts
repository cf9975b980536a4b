import { currentTask, Recover, Retryable } from 'nestjs-async';
import { Durable, DurableJobs, DurableModule, enqueued } from 'nestjs-async/durable';
import { StoredSchedules } from 'nestjs-async/durable';
import type { DurableModuleOptions, DurableOptions } from 'nestjs-async/durable';
import { runDurableJobs } from 'nestjs-async/testing';
import { boot } from '../application.js';

export type StoreOptions = Pick<DurableModuleOptions, 'database' | 'engine' | 'schema' | 'outbox'>;

export class Declined extends Error {}
export class Gone extends Error {}

export const aborted = () =>
  new Promise((end) => currentTask().signal.addEventListener('abort', end));

/**
 * Boots a process with one method, `Work.run` on the queue `work`. It makes three attempts, an hour
 * apart. `Gone` is a dead letter at once, and `Declined` is recovered after the last attempt.
 */
export function starterFor(store: () => StoreOptions) {
  return async (method: DurableOptions = {}, module: DurableModuleOptions = {}, providers = []) => {
    class Work {
      readonly runs = [];
      behaviour: (...args) => unknown = () => {};

      @Durable({ queue: 'work', ...method })
      @Retryable({ maxAttempts: 3, backoff: '1h', noRetryFor: [Gone] })
      async run(...args): Promise<void> {
        this.runs.push(args[0]);
        await this.behaviour(...args);
      }

      @Recover(Declined)
      async recover(): Promise<void> {
        this.runs.push('recovered');
      }
    }
    const imports = [DurableModule.forRoot({ ...store(), ...module })];
    const booted = await boot({ imports, providers: [Work, ...providers] });
    const { app } = booted;
    const work = app.get(Work);
    return {
      ...booted,
      work,
      jobs: app.get(DurableJobs),
      schedules: app.get(StoredSchedules),
      add: async (...args) => (await enqueued(work.run(...args))).id,
      /** Dead letters are left for the test to look at. */
      advance: (advance: string | number = 0) =>
        runDurableJobs(app, { advance, timeout: '50s' }).catch((error) => {
          const causes = error instanceof AggregateError ? error.errors : [error];
          if (!causes.every((cause) => booted.uncaught.some((each) => each.error === cause)))
            throw error;
        }),
    };
  };
}

export type Start = ReturnType<typeof starterFor>;
