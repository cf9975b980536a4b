import type { Transaction } from 'nestjs-async/transactions';
import type { EngineContext, JobEngine } from '../engine/job-engine.js';
import type { NewJob } from '../engine/job.js';
import type { OutboxTable } from '../outbox/outbox.js';
import { Relay } from '../outbox/relay.js';
import type { TransactionTarget } from './transaction-jobs.js';

/** The application's outbox, with the relay that moves its rows to the engine. */
export class RelayedOutbox implements TransactionTarget {
  readonly #relay: Relay<unknown>;

  constructor(
    private readonly table: OutboxTable,
    engine: JobEngine,
    context: EngineContext,
  ) {
    this.#relay = new Relay(table, {
      deliver: (jobs) => engine.add(jobs),
      isOutage: (error) => engine.isOutage(error),
      onStuckJob: (job, error) => context.onStuckJob(job, error),
      onTrouble: (error) => context.onTrouble(error),
    });
  }

  joins(transaction: Transaction): Promise<boolean> {
    return this.table.joins(transaction);
  }

  addIn(transaction: Transaction, jobs: readonly NewJob[]): Promise<void> {
    transaction.afterCompletion((outcome) => outcome === 'committed' && this.#relay.wake());
    return this.table.write(transaction, jobs);
  }

  /** Resolves when what has been committed is in the engine. */
  flush(): Promise<void> {
    return this.#relay.flush();
  }

  isOutage(error: unknown): boolean {
    return this.table.isOutage(error);
  }

  backlog(): Promise<number> {
    return this.table.backlog();
  }

  clear(): Promise<void> {
    return this.table.clear();
  }

  start(): void {
    this.#relay.startPolling();
  }

  async close(): Promise<void> {
    await this.#relay.stop();
    await this.table.close();
  }
}
