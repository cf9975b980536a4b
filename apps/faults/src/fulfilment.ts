import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable, Module, type DynamicModule } from '@nestjs/common';
import { sql } from 'drizzle-orm';
import type { NodePgDatabase } from 'drizzle-orm/node-postgres';
import { currentTask, Recover, Retryable } from 'nestjs-async';
import { Durable, DurableJobs, JobNotFoundError } from 'nestjs-async/durable';
import { TransactionalEventListener } from 'nestjs-async/transactions';
import { currentWorkflow, Step, Workflow } from 'nestjs-async/workflows';
import type { Patch } from './patches.js';
import { post } from './releases.js';

// A workflow that the suite adds to the demo. Its steps tell the gateway what they were given.

export const WORKFLOW = 'Fulfilment.run';
export const PARCELS = 3;
export const BOOKINGS_TABLE = 'CREATE TABLE bookings (customer text NOT NULL)';

export interface Report {
  readonly customer: string;
  readonly event: 'reserved' | 'released' | 'packed' | 'joined' | 'shipped' | 'refused';
  readonly value?: unknown;
  /** The same on each attempt at one step or job. */
  readonly taskId: string;
}

const numberOf = (customer: string): number => Number(customer.slice('c-'.length));
/** A tenth of the orders, to keep the load down. */
export const isFulfilled = (customer: string): boolean => numberOf(customer) % 10 === 1;
export const isOutOfStock = (customer: string): boolean => numberOf(customer) % 30 === 1;
export const shelfOf = (customer: string): string => `shelf-of-${customer}`;
export const APPROVERS = ['first', 'second'];

/** Only jobs in PostgreSQL can have an atomic step. */
const hasBookings = !process.env.REDIS_URL;
/** Enough to outlast every fault. */
const RETRIES = { maxAttempts: 200, backoff: '500ms' } as const;

export class Approval {
  constructor(readonly by: string) {}
}

class OutOfStock extends Error {}

function report(customer: string, event: Report['event'], value?: unknown): Promise<void> {
  return post('step', { customer, event, value, taskId: currentTask()!.id! } satisfies Report);
}

@Injectable()
class Depot {
  constructor(
    @Inject('drizzle') private readonly drizzle: NodePgDatabase,
    private readonly jobs: DurableJobs,
  ) {}

  @Step({ undo: 'release' })
  async reserve(customer: string): Promise<string> {
    await report(customer, 'reserved');
    return shelfOf(customer);
  }

  release(shelf: string, customer: string): Promise<void> {
    return report(customer, 'released', shelf);
  }

  @Step({ atomic: hasBookings })
  async book(customer: string): Promise<void> {
    await this.drizzle.transaction(async (tx) => {
      await tx.execute(sql`INSERT INTO bookings VALUES (${customer})`);
      // Gives a fault the time to find the transaction open.
      await sleep(50);
    });
    // A crash seldom falls just here, where it would repeat a step that is not atomic.
    if (currentTask()!.attempt === 1) throw new Error('As planned, after the commit.');
  }

  @Durable()
  @Retryable(RETRIES)
  async pack(customer: string, parcel: number): Promise<void> {
    await sleep(parcel * 100);
    await report(customer, 'packed', parcel);
  }

  @Step()
  seal(customer: string, packed: number): Promise<void> {
    return report(customer, 'joined', packed);
  }

  @Durable()
  @Retryable(RETRIES)
  async approve(workflow: string): Promise<void> {
    try {
      for (const by of APPROVERS) {
        await this.jobs.signal(workflow, new Approval(by), { dedupeKey: by });
      }
    } catch (error) {
      // This job can run again after the workflow has ended.
      if (!(error instanceof JobNotFoundError)) throw error;
    }
  }

  @Step()
  @Retryable({ ...RETRIES, noRetryFor: [OutOfStock] })
  async ship(customer: string, papers: string[]): Promise<void> {
    if (isOutOfStock(customer)) throw new OutOfStock();
    await report(customer, 'shipped', papers);
  }
}

@Injectable()
class Fulfilment {
  constructor(private readonly depot: Depot) {}

  @Workflow({ name: WORKFLOW })
  @Retryable(RETRIES)
  async run(customer: string): Promise<void> {
    const workflow = currentWorkflow();
    const papers = [await this.depot.reserve(customer)];
    if (hasBookings) await this.depot.book(customer);
    const { completed } = await workflow.join(async () => {
      for (let parcel = 1; parcel <= PARCELS; parcel++) await this.depot.pack(customer, parcel);
    });
    await this.depot.seal(customer, completed);
    await this.depot.approve(workflow.id);
    while (papers.length <= APPROVERS.length) {
      papers.push((await workflow.waitFor(Approval, { timeout: 'never' })).by);
    }
    await workflow.sleep('200ms');
    await this.depot.ship(customer, papers);
  }

  @Recover(OutOfStock)
  refused(_error: OutOfStock, customer: string): Promise<void> {
    return report(customer, 'refused');
  }
}

@Injectable()
class Intake {
  constructor(private readonly fulfilment: Fulfilment) {}

  @TransactionalEventListener('order.placed', { phase: 'before-commit' })
  async begin({ customer }: { customer: string }): Promise<void> {
    if (isFulfilled(customer)) await this.fulfilment.run(customer);
  }
}

@Module({ providers: [Depot, Fulfilment, Intake] })
export class FulfilmentModule {
  static on(drizzle: symbol): DynamicModule {
    return { module: FulfilmentModule, providers: [{ provide: 'drizzle', useExisting: drizzle }] };
  }
}

/** They add the module and its signal to the demo. */
export const WITH_FULFILMENT: Patch[] = [
  {
    file: 'apps/orders-api/dist/app.module.js',
    find: 'imports: [',
    replace: `$& (await import('${import.meta.url}')).FulfilmentModule.on(
      (await import('./database/database.module.js')).DRIZZLE),`,
  },
  {
    file: 'apps/orders-api/dist/tasks/tasks.module.js',
    find: 'function jobStore(',
    replace: `import { Approval } from '${import.meta.url}';\n$&`,
  },
  {
    file: 'apps/orders-api/dist/tasks/tasks.module.js',
    find: 'classes: [',
    replace: '$& Approval,',
  },
];
