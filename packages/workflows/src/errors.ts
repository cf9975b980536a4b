import type { ChildCounts } from 'nestjs-async/internal/engine';

/** The code asks for something else than the workflow has recorded. Nothing was run or undone. */
export class WorkflowMismatchError extends Error {
  override readonly name = 'WorkflowMismatchError';

  constructor(
    readonly workflow: string,
    problem: string,
    options?: ErrorOptions,
  ) {
    super(
      `${workflow} does not fit its history: ${problem}. If its code has changed, roll that back ` +
        'or put it behind currentWorkflow().changed(), and retry the job. Otherwise move ' +
        'clocks, random values and I/O from its body into steps.',
      options,
    );
  }
}

/** A body or a step does something that could not be replayed. The message names the cure. */
export class WorkflowUsageError extends Error {
  override readonly name = 'WorkflowUsageError';
}

/** The history is too long to be replayed quickly. */
export class WorkflowLimitError extends Error {
  override readonly name = 'WorkflowLimitError';

  constructor(
    readonly workflow: string,
    limit: string,
  ) {
    super(
      `${workflow} has reached the limit of ${limit}. Let a long workflow go on by calling ` +
        'itself, use join() for many jobs, and pass keys in place of large values.',
    );
  }
}

/** More children of a join are dead or cancelled than it tolerates. */
export class JoinFailedError extends Error {
  override readonly name = 'JoinFailedError';

  constructor(
    readonly workflow: string,
    readonly children: ChildCounts,
    tolerate: number,
  ) {
    super(
      `Of the ${children.total} jobs that ${workflow} has joined, ${children.dead} are dead and ` +
        `${children.cancelled} cancelled, and it tolerates ${tolerate}. Retrying the workflow ` +
        'retries the dead ones.',
    );
  }
}
