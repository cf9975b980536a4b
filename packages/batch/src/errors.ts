import { inspect } from 'node:util';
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
        'To run it again, give it different parameters. To make up for skipped items, run it ' +
        'on a source with only those, mended: skippedItems() lists them.',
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
    /** Of the item that was one too many. */
    readonly position?: unknown,
  ) {
    const place = position === undefined ? '' : ` (at position ${inspect(position)})`;
    super(`The skip limit of ${limit} is exceeded: ${messageOf(cause)}${place}`, { cause });
  }
}

/** What a step has read already is no longer what its reader gives, so it cannot go on. */
export class SourceChangedError extends Error {
  override readonly name = 'SourceChangedError';

  constructor(
    readonly step: string,
    readonly position: unknown,
  ) {
    super(
      `The source of the step '${step}' has changed at or before position ${inspect(position)}, ` +
        'up to which it has been read. Going on would lose or repeat items. Restore that part, ' +
        'change only what follows it, and launch the job again. Or remove what was written, and ' +
        'launch the job with other parameters to start from the beginning. Items that were ' +
        'skipped in that part need a launch of their own, on a source with only those, mended: ' +
        'skippedItems() lists them.',
    );
  }
}
