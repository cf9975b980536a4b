import { currentTask, TaskAbandonedError, type TaskInfo } from 'nestjs-async';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { LeaseLostError } from 'nestjs-async/internal';

/** The task goes on in another process, where it will wait for the same batch job. */
export function isHandedOver({ reason }: AbortSignal): boolean {
  return reason instanceof LeaseLostError || reason instanceof TaskAbandonedError;
}

/** The signals of tasks that have had a batch job stopped. What they launch later is their clean-up. */
const obeyed = new WeakSet<AbortSignal>();

/** Follows the tasks that await the result of one launch. */
export class AwaitingTasks {
  readonly #cancellation = new AbortController();
  readonly #end = new AbortController();

  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly launch: TaskInfo,
  ) {}

  /** Aborts when a task is cancelled or times out while it awaits the result. */
  get cancellation(): AbortSignal {
    return this.#cancellation.signal;
  }

  /** Gives the promise for the caller. If it rejects and nobody looks, that is reported. */
  watch<Result>(result: Promise<Result>): Promise<Result> {
    const ended = result.finally(() => this.#end.abort());
    return this.runtime.errors.watch(ended, this.launch, () => this.#followCurrentTask());
  }

  #followCurrentTask(): void {
    const signal = currentTask()?.signal;
    if (!signal || obeyed.has(signal) || this.#end.signal.aborted) return;
    const onAbort = (): void => {
      if (isHandedOver(signal)) return;
      obeyed.add(signal);
      this.#cancellation.abort(signal.reason);
    };
    if (signal.aborted) onAbort();
    else signal.addEventListener('abort', onAbort, { signal: this.#end.signal });
  }
}
