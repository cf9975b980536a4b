import { ConflictException } from '@nestjs/common';
import { messageOf } from 'nestjs-async/internal/codec';

export { JobCrashedError, JobNotFoundError } from 'nestjs-async/internal';

/** If this reaches a controller, the answer is 409. */
export class JobAlreadyCompletedError extends ConflictException {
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

/** If this reaches a controller, the answer is 409. */
export class JobAlreadyRunningError extends ConflictException {
  override readonly name = 'JobAlreadyRunningError';

  constructor(
    readonly job: string,
    readonly executionId: string,
    /** If its process has died, a launch after this many milliseconds resumes it. */
    readonly leaseMillisLeft: number,
  ) {
    super(
      `The job '${job}' is already running with these parameters, in execution ${executionId}. ` +
        'If its process has died, it will resume by itself.',
    );
  }
}

/** A row that `csvReader` cannot split into the header's columns. List it in `skip.for`. */
export class CsvRowError extends Error {
  override readonly name = 'CsvRowError';

  constructor(
    readonly row: number,
    problem: string,
  ) {
    super(`Row ${row} ${problem}`);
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
