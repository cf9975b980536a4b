// Durable jobs and batch jobs share these, and both entry points export them.
import { NotFoundException } from '@nestjs/common';
import { recogniseAcrossBuilds } from '../task/task-errors.js';

/** Nothing has this id or name. If this reaches a controller, the answer is 404. */
export class JobNotFoundError extends NotFoundException {
  override readonly name = 'JobNotFoundError';

  /** @param id of a durable job or a batch execution, or the name of a batch job */
  constructor(
    readonly id: string,
    message = `There is no job '${id}'. Its transaction has not committed, or it is no longer kept.`,
  ) {
    // The client gets this text. The message, which may name our internals, is for the log.
    super(`There is no job '${id}'.`);
    this.message = message;
  }
}

/** A job is not run again, because it seems to be what ends one process after another. */
export class JobCrashedError extends Error {
  override readonly name = 'JobCrashedError';
  /** The same as `job`, as the other errors of a task call it. */
  readonly task: string;

  constructor(
    readonly job: string,
    readonly crashes: number,
    message = `${job} was given up: its worker died or stopped answering ${crashes} times in a ` +
      'row. A blocked event loop counts too.',
  ) {
    super(message);
    this.task = job;
  }
}

recogniseAcrossBuilds(JobNotFoundError, 'JobNotFoundError');
recogniseAcrossBuilds(JobCrashedError, 'JobCrashedError');

/** The `code` of the error for a filter whose `name` is only close to a method's. */
export const INEXACT_JOB_NAME = 'INEXACT_JOB_NAME';
