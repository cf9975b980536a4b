import type { TaskMethod } from '../seams/methods.js';
import { currentTask, taskScopes, type TaskScope } from '../task/current-task.js';

/** Sees the calls that some code makes through our proxies, as a workflow sees those of its body. */
export interface CallDiverter {
  /** Gives what the caller gets, or `undefined` to let the call go its usual way. */
  call(method: TaskMethod, instance: object, args: unknown[]): Promise<unknown> | undefined;
}

interface DivertedScope extends TaskScope {
  readonly diverter?: CallDiverter;
}

/** It holds for all that `work` goes on to do, but not in the tasks that it starts. */
export function divertCalls<Result>(diverter: CallDiverter, work: () => Result): Result {
  const scope: DivertedScope = {
    view: currentTask(),
    job: taskScopes.getStore()?.job,
    blocks: taskScopes.getStore()?.blocks,
    diverter,
  };
  return taskScopes.run(scope, work);
}

export function currentDiverter(): CallDiverter | undefined {
  const scope: DivertedScope | undefined = taskScopes.getStore();
  return scope?.diverter;
}
