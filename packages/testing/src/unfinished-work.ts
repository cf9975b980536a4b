import type { AsyncRuntime, Executor } from 'nestjs-async/extension';
import { countNames, describeTasks } from 'nestjs-async/internal';

/** One line for each busy executor, and one for the work that runs outside of any. */
export function describeUnfinishedWork(runtime: AsyncRuntime): string[] {
  const busy = runtime.executors.all().filter((executor) => !executor.isIdle);
  const lines = busy.map(describeExecutor);
  if (!runtime.pending.isIdle)
    lines.push(`Outside executors: ${countNames(runtime.pending.names())}`);
  return lines;
}

function describeExecutor(executor: Executor): string {
  const { queued } = executor.stats();
  const running = describeTasks(
    executor.activeTasks().map((task) => ({ ...task, isSettled: task.signal.aborted })),
  );
  return `Executor '${executor.name}': ${running}${queued > 0 ? `; ${queued} more queued` : ''}`;
}
