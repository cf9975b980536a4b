import type { TaskView } from 'nestjs-async';
import type { AsyncRuntime, Executor } from 'nestjs-async/extension';

const NAME_LIMIT = 10;

/** One line for each busy executor, and one for the work that runs outside of any. */
export function describeUnfinishedWork(runtime: AsyncRuntime): string[] {
  const busy = runtime.executors.all().filter((executor) => !executor.isIdle);
  const lines = busy.map(describeExecutor);
  if (!runtime.pending.isIdle) lines.push(`Outside executors: ${tally(runtime.pending.names())}`);
  return lines;
}

function describeExecutor(executor: Executor): string {
  const { queued } = executor.stats();
  const running = tally(executor.activeTasks().map(describeTask));
  return `Executor '${executor.name}': ${running}${queued > 0 ? `; ${queued} more queued` : ''}`;
}

function describeTask({ name, attempt, signal }: TaskView): string {
  if (signal.aborted) return `${name} (aborted, but it has not stopped)`;
  return attempt > 1 ? `${name} (attempt ${attempt})` : name;
}

function tally(names: readonly string[]): string {
  const counts = new Map<string, number>();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  const entries = Array.from(counts, ([name, count]) => (count > 1 ? `${count} × ${name}` : name));
  const others = entries.splice(NAME_LIMIT).length;
  return [...entries, ...(others > 0 ? [`and ${others} others`] : [])].join(', ');
}
