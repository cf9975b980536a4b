import { TaskAbandonedError } from '../task/task-errors.js';
import type { Task } from '../task/task.js';
import type { Pool } from './deadlock-resolver.js';
import type { WaitGraph } from './wait-graph.js';

/** Passes a task's timeout or cancellation on to the calls that it has made and awaits. */
export class StopRelay {
  constructor(
    private readonly graph: WaitGraph,
    private readonly pools: ReadonlyMap<string, Pick<Pool, 'cancel'>>,
  ) {}

  passOn(owner: Task, reason: unknown): void {
    // Shutdown abandons and reports each task by itself.
    if (reason instanceof TaskAbandonedError || !this.graph.isWaiting(owner)) return;
    // In a microtask, so that a long chain of tasks cannot overflow the stack.
    void Promise.resolve().then(() => this.#stopCallsOf(owner, reason));
  }

  #stopCallsOf(owner: Task, reason: unknown): void {
    // Newest first, so that a worker which comes free is not given a task that is about to go.
    for (const call of this.graph.resultsAwaitedBy(owner).reverse()) {
      // A call from a constructor has no executor until the application is configured.
      if (call.owner !== owner || call.isSettled || call.state === 'new') continue;
      call.stopWithOwner();
      this.pools.get(call.executor)!.cancel(call, reason);
    }
  }
}
