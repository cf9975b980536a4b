import { AsyncLocalStorage } from 'node:async_hooks';
import type { ContextPropagator, PortableContext } from 'nestjs-async/extension';
import { findCurrentJob } from 'nestjs-async/internal';

interface Caller {
  readonly id?: string;
  readonly tenant?: string;
}

const NAME = 'calling job';

const callers = new AsyncLocalStorage<Caller>();

/**
 * The job that the calling code works for, also in the tasks that the job starts. A call with that
 * job's own dedupe key is its follow-up, and no duplicate. A call with no tenant gets that job's.
 */
export class CallingJob implements ContextPropagator<Caller> {
  readonly name = NAME;
  readonly isLocal = true;

  capture(): Caller | undefined {
    const carried = callers.getStore();
    const job = findCurrentJob();
    return job ? { id: job.id, tenant: carried?.tenant } : carried;
  }

  restore<Result>(caller: Caller, run: () => Result): Result {
    return callers.run(caller, run);
  }
}

export const callingTenant = (): string | undefined => callers.getStore()?.tenant;

/** The context in which a job of this tenant runs. */
export function withTenant(context: PortableContext, tenant: string | undefined): PortableContext {
  return tenant === undefined ? context : { ...context, [NAME]: { tenant } satisfies Caller };
}
