import { currentTask, TaskAbandonedError } from 'nestjs-async';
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

  /** Aborts when a task is cancelled or times out while it awaits the result. */
  get cancellation(): AbortSignal {
    return this.#cancellation.signal;
  }

  /** @returns the promise to give to the caller */
  watch<Result>(result: Promise<Result>): Promise<Result> {
    const ended = result.finally(() => this.#end.abort());
    return new WatchedPromise(ended, () => this.#followCurrentTask());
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

type Handler<Input, Output> = ((input: Input) => Output | PromiseLike<Output>) | null | undefined;

/** Whether this is the `resolve` of another promise, as `await` and `Promise.all` pass. */
function isResolver(handler: Handler<never, unknown>): boolean {
  return handler?.name === '' && handler.toString().includes('[native code]');
}

/** Tells when it, or a promise that is chained to it, is awaited. A mere callback does not count. */
class WatchedPromise<Result> extends Promise<Result> {
  static override readonly [Symbol.species] = Promise;
  readonly #onAwait: () => void;

  constructor(source: Promise<Result>, onAwait: () => void) {
    super((resolve) => resolve(source));
    this.#onAwait = onAwait;
  }

  override then<Fulfilled = Result, Rejected = never>(
    onFulfilled?: Handler<Result, Fulfilled>,
    onRejected?: Handler<unknown, Rejected>,
  ): Promise<Fulfilled | Rejected> {
    const chained = super.then(onFulfilled, onRejected);
    if (!isResolver(onFulfilled)) return new WatchedPromise(chained, this.#onAwait);
    this.#onAwait();
    return chained;
  }

  /** The built-in one passes `then` handlers that look like resolvers. */
  override finally(onFinally?: (() => void) | null): Promise<Result> {
    return new WatchedPromise(super.then<Result>().finally(onFinally), this.#onAwait);
  }
}
