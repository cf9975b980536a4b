import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime, DiscoveredProvider, TaskMethod } from 'nestjs-async/extension';
import type { MethodTaskOptions, PoolExecutor } from 'nestjs-async/internal';
import type { JobSettings } from './job-settings.js';

/** What a job does, as a task. */
export interface JobWork {
  readonly executor: PoolExecutor;
  /** Starts one run. `onEnd` is called even if no task comes of it. */
  submit(options: MethodTaskOptions): Promise<unknown>;
}

const SCHEDULER_EXECUTOR = 'scheduler';

function executorFor({ executors }: AsyncRuntime, owner: string, name?: string): PoolExecutor {
  // With no limit, one slow job delays no other.
  return name === undefined || name === SCHEDULER_EXECUTOR
    ? executors.ensure(SCHEDULER_EXECUTOR, { concurrency: Infinity })
    : executors.get(name, owner);
}

export function functionWork(
  runtime: AsyncRuntime,
  owner: string,
  { options }: JobSettings,
  work: () => unknown,
): JobWork {
  const executor = executorFor(runtime, owner, options.executor);
  if (executor.hasBackend) {
    throw new AsyncConfigurationError(
      `${owner} cannot be sent to the threads of '${executor.name}'. Choose another executor.`,
    );
  }
  return { executor, submit: (taskOptions) => executor.submit(work, taskOptions) };
}

export function methodWork(
  runtime: AsyncRuntime,
  settings: JobSettings,
  method: TaskMethod,
  provider: DiscoveredProvider,
): JobWork {
  if (method.requiredParameters > 0) {
    throw new AsyncConfigurationError(
      `${method.name} has @Scheduled, which passes no arguments. Remove its parameters, ` +
        'or give them defaults. currentTask() tells which tick is running.',
    );
  }
  if (method.interceptedBy) return handOverWork(runtime, settings, method, provider);
  const executor = executorFor(runtime, method.name, settings.options.executor ?? method.executor);
  if (executor.hasBackend && method.executor !== executor.name) {
    throw new AsyncConfigurationError(
      `${method.name} is scheduled on the threads of '${executor.name}', which know only the ` +
        `methods that have @Async('${executor.name}'). Add that decorator.`,
    );
  }
  return {
    executor,
    submit(options) {
      const submitTo = (instance: object): Promise<unknown> =>
        runtime.dispatcher.submit(executor, method, instance, [], options);
      // After even one await, fake timers would start the run a millisecond past its tick.
      if (provider.singleton) return submitTo(provider.singleton);
      return provider.resolve().then(submitTo, (error: unknown) => {
        options.onEnd?.();
        throw error;
      });
    },
  };
}

/** With `@Durable`, a run only stores the job. Nothing here can know when the method has ended. */
function handOverWork(
  runtime: AsyncRuntime,
  settings: JobSettings,
  method: TaskMethod,
  provider: DiscoveredProvider,
): JobWork {
  if (!settings.options.overlap && settings.trigger.kind !== 'once') {
    throw new AsyncConfigurationError(
      `${method.name} has @Scheduled and ${method.interceptedBy!.name}. Each tick only stores a ` +
        'job, so the schedule cannot keep two from running at once. If that is fine, ' +
        'add overlap: true, with cron or fixedRate.',
    );
  }
  return functionWork(runtime, method.name, settings, async () => {
    const proxy = (await provider.resolve()) as Record<TaskMethod['key'], () => unknown>;
    return await proxy[method.key]!();
  });
}
