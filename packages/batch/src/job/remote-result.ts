import { sleep, type FoldedLog } from 'nestjs-async/internal';
import { messageOf, type ErrorDescription } from 'nestjs-async/internal/codec';
import { JobNotFoundError } from '../errors.js';
import { ExecutionHistory } from '../repository/execution-history.js';
import { requestStop } from '../repository/execution-store.js';
import type { Repository } from '../repository/schema.js';
import { countsOf } from '../step/progress.js';
import type { JobExecution, JobResult } from './job-execution.js';

export interface RemoteWait {
  readonly interval: number;
  readonly log: FoldedLog;
  /** Ends the wait, with the result of a shutdown. */
  readonly shutdown: AbortSignal;
  /** The same, once the waiting task has gone to another process. */
  readonly isLeft: () => boolean;
  /** Stops the execution. The wait goes on until that has happened. */
  readonly cancellation: AbortSignal;
}

/**
 * Waits until the instance of an execution has completed, failed or been stopped by a user, on
 * whichever processes run it meanwhile.
 */
export async function awaitResult(
  repository: Repository,
  executionId: string,
  { interval, log, shutdown, isLeft, cancellation }: RemoteWait,
): Promise<JobResult> {
  const history = new ExecutionHistory(repository);
  let latest: JobExecution | undefined;
  do {
    try {
      latest = await history.latestOf(executionId);
      if (!latest)
        throw new JobNotFoundError(executionId, `The execution '${executionId}' has been deleted.`);
      const { status, willResume } = latest;
      if (status !== 'waiting' && status !== 'running' && !willResume) {
        return resultOf(latest, status);
      }
      if (cancellation.aborted && !latest.isStopping) await requestStop(repository, latest.id);
    } catch (error) {
      if (error instanceof JobNotFoundError) {
        return { status: 'failed', steps: [], executionId, error };
      }
      // That we cannot see the execution says nothing about how it is doing.
      log.warn('result', `Could not read the execution ${executionId}: ${messageOf(error)}`);
    }
    await sleep(interval, shutdown).catch(() => {});
  } while (!shutdown.aborted && !isLeft());
  const steps = latest ? stepsOf(latest) : [];
  return { status: 'stopped', stoppedBy: 'shutdown', steps, executionId };
}

function resultOf(execution: JobExecution, status: JobResult['status']): JobResult {
  const { id, stoppedBy, error = '', errorDetails = { name: 'Error', message: error } } = execution;
  return {
    status,
    steps: stepsOf(execution),
    executionId: id,
    ...(stoppedBy && { stoppedBy }),
    ...(status === 'failed' && { error: errorFrom(errorDetails) }),
  };
}

function stepsOf({ steps }: JobExecution): JobResult['steps'] {
  return steps
    .filter(({ status, read }) => status !== 'pending' || read > 0)
    .map((step) => ({ name: step.name, ...countsOf(step) }));
}

/** The original is in another process. This one has its name, message, stack and causes. */
function errorFrom({ name, message, stack, cause, errors }: ErrorDescription): Error {
  const options = cause && { cause: errorFrom(cause) };
  const error = errors
    ? new AggregateError(errors.map(errorFrom), message, options)
    : new Error(message, options);
  return Object.assign(error, { name }, stack && { stack });
}
