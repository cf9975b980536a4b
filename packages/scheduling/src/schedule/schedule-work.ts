import { AsyncConfigurationError, currentTask } from 'nestjs-async';
import type { AsyncRuntime, DiscoveredProvider, Executor } from 'nestjs-async/extension';
import type { MethodCall, TaskMethod } from 'nestjs-async/extension';
import type { ScheduleSettings } from './schedule-settings.js';

type Runnable = (() => unknown) | MethodCall;

/** What a schedule runs at each tick, and where. */
export interface ScheduleWork {
  readonly executor: string;
  /** A promise only if a request scope has to be made first. */
  resolve(): Runnable | Promise<Runnable>;
}

const SCHEDULER_EXECUTOR = 'scheduler';

function executorFor({ executors }: AsyncRuntime, owner: string, name?: string): Executor {
  // With no limit, one slow run delays no other schedule.
  return name === undefined || name === SCHEDULER_EXECUTOR
    ? executors.ensure(SCHEDULER_EXECUTOR, { concurrency: Infinity })
    : executors.get(name, owner);
}

export function functionWork(
  runtime: AsyncRuntime,
  owner: string,
  { options }: ScheduleSettings,
  work: () => unknown,
): ScheduleWork {
  const executor = executorFor(runtime, owner, options.executor).name;
  runtime.executors.requireEventLoop(executor, owner);
  return { executor, resolve: () => work };
}

export function methodWork(
  runtime: AsyncRuntime,
  settings: ScheduleSettings,
  method: TaskMethod,
  provider: DiscoveredProvider,
): ScheduleWork {
  if (method.requiredParameters > 0) {
    throw new AsyncConfigurationError(
      `${method.name} has @Scheduled, which passes no arguments. Remove its parameters, ` +
        'or give them defaults. currentTask() tells which tick is running.',
    );
  }
  if (method.storesCalls) return storingWork(runtime, settings, method, provider);
  const executor = executorFor(runtime, method.name, settings.options.executor ?? method.executor);
  if (executor.hasBackend && method.executor !== executor.name) {
    throw new AsyncConfigurationError(
      `${method.name} is scheduled on the threads of '${executor.name}', which know only the ` +
        `methods that have @Async('${executor.name}'). Add that decorator.`,
    );
  }
  const callOn = (instance: object): MethodCall => ({ method, instance });
  return {
    executor: executor.name,
    resolve: () =>
      provider.singleton ? callOn(provider.singleton) : provider.resolve().then(callOn),
  };
}

/** With `@Durable`, a run only stores a job. Nothing here can know when the method has ended. */
function storingWork(
  runtime: AsyncRuntime,
  settings: ScheduleSettings,
  method: TaskMethod,
  provider: DiscoveredProvider,
): ScheduleWork {
  if (!settings.options.overlap && settings.trigger.kind !== 'once') {
    throw new AsyncConfigurationError(
      `${method.name} has @Scheduled and ${method.dispatchedBy}. Each tick only stores a ` +
        'job, so the schedule cannot keep two from running at once. If that is fine, ' +
        'add overlap: true, with cron or fixedRate.',
    );
  }
  return functionWork(runtime, method.name, settings, async () => {
    const { scheduledFor } = currentTask()!;
    await runtime.dispatcher.store(method, await provider.resolve(), [], { scheduledFor });
  });
}
