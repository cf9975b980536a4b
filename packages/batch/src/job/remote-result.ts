import { sleep } from 'nestjs-async/internal';
import type { ErrorDescription } from 'nestjs-async/internal/codec';
import { isOutage } from 'nestjs-async/internal/sql';
import { JobNotFoundError } from '../errors.js';
import type { ExecutionHistory } from '../repository/execution-history.js';
import type { JobExecution, JobResult } from './job-execution.js';

/**
 * Waits until the instance of an execution has completed, failed or been stopped by a user, on
 * whichever processes run it meanwhile. If `signal` aborts first, the result is that of a shutdown.
 */
export async function awaitResult(
  history: ExecutionHistory,
  executionId: string,
  interval: number,
  signal: AbortSignal,
): Promise<JobResult> {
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
    } catch (error) {
      if (!isOutage(error)) return { status: 'failed', steps: [], executionId, error };
    }
    await sleep(interval, signal).catch(() => {});
  } while (!signal.aborted);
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
    .map(({ name, read, written, filtered, skipped }) => ({
      name,
      read,
      written,
      filtered,
      skipped,
    }));
}

/** The original is in another process. This one has its name, message, stack and causes. */
function errorFrom({ name, message, stack, cause, errors }: ErrorDescription): Error {
  const options = cause && { cause: errorFrom(cause) };
  const error = errors
    ? new AggregateError(errors.map(errorFrom), message, options)
    : new Error(message, options);
  return Object.assign(error, { name }, stack && { stack });
}
