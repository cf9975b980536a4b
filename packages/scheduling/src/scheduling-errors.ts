import { messageOf, quoted } from 'nestjs-async/internal';

const NO_JOBS = 'none. @Scheduled methods are found by app.init(), and never in a thread of a pool';

export class UnknownJobError extends Error {
  override readonly name = 'UnknownJobError';

  constructor(
    readonly job: string,
    known: Iterable<string>,
  ) {
    super(`No scheduled job is named '${job}'. Known jobs: ${quoted(known) || NO_JOBS}.`);
  }
}

/** The lock store failed or did not answer, so the job was not run. */
export class LockStoreError extends Error {
  override readonly name = 'LockStoreError';

  constructor(
    readonly job: string,
    cause: unknown,
  ) {
    super(`${job} was not run, because the lock store failed: ${messageOf(cause)}`, { cause });
  }
}

/** The lease of a run has lapsed, so another node may be running the job. */
export class LeaseLostError extends Error {
  override readonly name = 'LeaseLostError';

  constructor(readonly job: string) {
    super(`${job} lost the lease on its lock while it ran. Another node may have taken over.`);
  }
}
