import { ConflictException } from '@nestjs/common';
import { messageOf } from 'nestjs-async/internal/codec';

/** No job has that name, or no execution has that id. */
export class JobNotFoundError extends Error {
  override readonly name = 'JobNotFoundError';
}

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

/** An execution is not resumed again, because it seems to be what ends its process. */
export class JobCrashedError extends Error {
  override readonly name = 'JobCrashedError';

  constructor(
    readonly job: string,
    readonly crashes: number,
  ) {
    super(
      `The job '${job}' lost its process ${crashes} times in a row without a commit, so it will ` +
        'not resume by itself again. Look for an item that uses up the memory, exits the process ' +
        'or blocks the event loop, then launch the job again.',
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
