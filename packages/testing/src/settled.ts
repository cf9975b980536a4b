import { once } from 'node:events';
import type { Duration } from 'nestjs-async';
import { messageOf } from 'nestjs-async/internal/codec';
import { parseDuration, parsePositiveDuration, readOptions } from 'nestjs-async/internal';
import type { Runtime } from 'nestjs-async/internal';
import { takeFailures, type Failure } from './failures.js';
import { realDeadline } from './real-time.js';
import { endJobBackoffs, skipsBackoff } from './skip-backoff.js';
import { durableOf, runtimeOf } from './test-application.js';
import type { TestApplication } from './test-application.js';
import { describeUnfinishedWork } from './unfinished-work.js';

export interface SettledOptions {
  /** In real time, also under fake timers. Default 4 s. */
  timeout?: Duration;
}

export interface RunDurableJobsOptions extends SettledOptions {
  /** Lets this much time pass for delayed jobs, workflows and stored schedules, and runs what comes due. */
  advance?: Duration;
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
  const { timeout } = readOptions(options, { timeout: parsePositiveDuration }, 'settled()');
  const hasWorkers = runtimeOf(app, 'settled').offers.find('durable')?.jobs.hasWorkers;
  await settle('settled', app, { timeout, queues: hasWorkers ? 'served' : undefined });
}

/**
 * As `settled`, but it runs the durable jobs that are due even with `workers: false`. It replays a
 * workflow after each step, so one that is not deterministic fails here.
 */
export async function runDurableJobs(
  app: TestApplication,
  options: RunDurableJobsOptions = {},
): Promise<void> {
  const parsers = { timeout: parsePositiveDuration, advance: parseDuration };
  const given = readOptions(options, parsers, 'runDurableJobs()');
  const stopReplaying = durableOf(app, 'runDurableJobs').workflows.replayEachTurn();
  await settle('runDurableJobs', app, { ...given, queues: 'all' }).finally(stopReplaying);
}

/** Deletes every job and stored schedule, and resumes every queue. */
export async function clearDurableJobs(app: TestApplication): Promise<void> {
  await durableOf(app, 'clearDurableJobs').clear();
}

async function settle(
  helper: string,
  app: TestApplication,
  plan: { timeout?: number; advance?: number; queues: 'served' | 'all' | undefined },
): Promise<void> {
  const { timeout = DEFAULT_TIMEOUT, advance = 0, queues } = plan;
  const runtime = runtimeOf(app, helper);
  const durable = queues && durableOf(app, helper);
  const deadline = realDeadline(timeout);
  const { signal } = deadline;

  const mayGoOn = (): boolean => !signal.aborted && !runtime.lifecycle.isShuttingDown;
  const runJobs = async (): Promise<boolean> => {
    if (!durable || !mayGoOn()) return false;
    if (skipsBackoff(app)) await endJobBackoffs(durable.jobs);
    const ended = await durable.runDue(queues);
    return ended > 0 || !runtime.isIdle;
  };
  const drain = async (): Promise<void> => {
    // Time stops at each job and tick, so that what they store runs at its own time too.
    for (let left = advance; ; left -= await durable!.fastForward(left)) {
      // A task can store a job and a job can start a task, so both must be found idle in one round.
      do await runtime.idle();
      while (await runJobs());
      if (left <= 0 || !mayGoOn()) return;
    }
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
