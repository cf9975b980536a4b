import { messageOf } from 'nestjs-async/internal';

/** No job has that name, or no execution has that id. */
export class JobNotFoundError extends Error {
  override readonly name = 'JobNotFoundError';
}

export class JobAlreadyCompletedError extends Error {
  override readonly name = 'JobAlreadyCompletedError';

  constructor(
    readonly job: string,
    readonly executionId: string,
  ) {
    super(
      `The job '${job}' has already completed with these parameters, in execution ${executionId}. ` +
        'To run it again, give it different parameters.',
    );
  }
}

export class JobAlreadyRunningError extends Error {
  override readonly name = 'JobAlreadyRunningError';

  constructor(
    readonly job: string,
    readonly executionId: string,
    /** If its process has died, a launch after this many milliseconds resumes it. */
    readonly leaseMillisLeft: number,
  ) {
    super(
      `The job '${job}' is already running with these parameters, in execution ${executionId}. ` +
        `If that process has died, launch it again in ${Math.ceil(leaseMillisLeft / 1000)} s to resume.`,
    );
  }
}

/** This execution may commit nothing more. */
export class JobOwnershipLostError extends Error {
  override readonly name = 'JobOwnershipLostError';

  constructor(readonly executionId: string) {
    super(
      `Execution ${executionId} no longer owns its job: another launch has taken over, its ` +
        'checkpoint has moved, or BatchModule.transaction is on another database than BatchModule.database.',
    );
  }
}

/** Its `cause` is the error that was one too many. */
export class SkipLimitExceededError extends Error {
  override readonly name = 'SkipLimitExceededError';

  constructor(
    readonly limit: number,
    cause: unknown,
  ) {
    super(`The skip limit of ${limit} is exceeded: ${messageOf(cause)}`, { cause });
  }
}
