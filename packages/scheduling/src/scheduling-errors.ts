import { quoted } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';

const NO_SCHEDULES =
  'none. @Scheduled methods are found by app.init(), and never in a thread of a pool';

export class UnknownJobError extends Error {
  override readonly name = 'UnknownJobError';

  constructor(
    readonly job: string,
    known: Iterable<string>,
  ) {
    super(`No scheduled job is named '${job}'. Known jobs: ${quoted(known) || NO_SCHEDULES}.`);
  }
}

/** The lock store failed or did not answer. */
export class LockStoreError extends Error {
  override readonly name = 'LockStoreError';

  constructor(
    readonly job: string,
    cause: unknown,
    outcome = 'was not run',
  ) {
    super(`${job} ${outcome}, because the lock store failed: ${messageOf(cause)}`, { cause });
  }
}
