import { once } from 'node:events';
import type { Duration } from 'nestjs-async';
import { messageOf } from 'nestjs-async/internal/codec';
import { parsePositiveDuration, readOptions } from 'nestjs-async/internal';
import type { Runtime } from 'nestjs-async/internal';
import { takeFailures, type Failure } from './failures.js';
import { realDeadline } from './real-time.js';
import { durableJobsOf, missingModule, runtimeOf } from './test-application.js';
import type { TestApplication } from './test-application.js';
import { describeUnfinishedWork } from './unfinished-work.js';

export interface SettledOptions {
  /** In real time, also under fake timers. Default 4 s. */
  timeout?: Duration;
}

/** Under the 5 s that Jest and Vitest give a test, so that our message is the one that is shown. */
const DEFAULT_TIMEOUT = 4_000;

/**
 * Waits until the application has no background work left: tasks, the tasks that those start,
 * after-commit listeners, and the durable jobs that are due for its own workers.
 *
 * It rejects with the error of a task that nobody awaited, or with an `AggregateError` for several.
 */
export async function settled(app: TestApplication, options: SettledOptions = {}): Promise<void> {
  const jobs = durableJobsOf(app);
  await settle('settled', app, options, jobs?.hasWorkers ? () => jobs.runDue() : undefined);
}

/** As `settled`, but it runs the durable jobs that are due even with `workers: false`. */
export async function runDurableJobs(
  app: TestApplication,
  options: SettledOptions = {},
): Promise<void> {
  const jobs = durableJobsOf(app);
  if (!jobs) throw missingModule('runDurableJobs', 'DurableModule');
  await settle('runDurableJobs', app, options, () => jobs.runDue());
}

async function settle(
  helper: string,
  app: TestApplication,
  options: SettledOptions,
  runDueJobs: (() => Promise<number>) | undefined,
): Promise<void> {
  const runtime = runtimeOf(app, helper);
  const parsers = { timeout: parsePositiveDuration };
  const { timeout = DEFAULT_TIMEOUT } = readOptions(options, parsers, `${helper}()`);
  const deadline = realDeadline(timeout);
  const { signal } = deadline;

  const mayRunJobs = (): boolean => !signal.aborted && !runtime.lifecycle.isShuttingDown;
  // A task can store a job and a job can start a task, so both must be found idle in one round.
  const drain = async (): Promise<void> => {
    do await runtime.idle();
    while (runDueJobs && mayRunJobs() && ((await runDueJobs()) > 0 || !runtime.isIdle));
  };
  await Promise.race([drain(), once(signal, 'abort')]).finally(() => deadline.cancel());

  const failures = takeFailures(runtime);
  if (signal.aborted)
    throw timeoutError(`${helper}() timed out after ${timeout} ms`, runtime, failures);
  if (failures.length > 0) throw errorOf(failures);
}

function errorOf(failures: Failure[]): unknown {
  const errors = failures.map(({ error }) => error);
  if (errors.length === 1) return errors[0];
  return new AggregateError(errors, list('Several tasks failed:', failures.map(describeFailure)));
}

function timeoutError(heading: string, runtime: Runtime, failures: Failure[]): Error {
  const unfinished = describeUnfinishedWork(runtime);
  const parts = [
    unfinished.length > 0
      ? list(`${heading}. Still running:`, unfinished)
      : `${heading}, between tasks: new ones keep coming, or the job database does not answer.`,
    'If a task waits to retry, call skipBackoff(app) or advance the fake clock.',
  ];
  if (failures.length === 0) return new Error(parts.join('\n'));
  parts.push(list('Failed in the meantime:', failures.map(describeFailure)));
  return new Error(parts.join('\n'), { cause: errorOf(failures) });
}

function describeFailure({ task, error }: Failure): string {
  return `${task}: ${messageOf(error)}`;
}

function list(heading: string, items: readonly string[]): string {
  return [heading, ...items].join('\n  ');
}
