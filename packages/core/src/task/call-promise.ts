/** The call behind a promise and behind every promise that is chained to it. */
export interface Call {
  /** Somebody has begun to wait for the outcome. */
  onAwait(): void;
  /** A promise was rejected. The call reports the error unless `isSeen` turns true in time. */
  onRejection(error: unknown, isSeen: () => boolean): void;
  /** What `accepted()` waits for. `undefined` stands for the outcome itself. */
  admission(): Promise<void> | undefined;
}

export const ADMISSION = Symbol.for('nestjs-async:admission');

type Handler<Input, Output> = ((input: Input) => Output | PromiseLike<Output>) | null | undefined;

const ignore = (): void => {};

// A queued task's size decides the cost of garbage collection. So one executor function serves every
// promise, and only `resolve` is kept: resolving with a rejected promise rejects.
let lastResolve: (value: never) => void = ignore;
function keepResolve(resolve: typeof lastResolve): void {
  lastResolve = resolve;
}

let isChaining = false;

/**
 * A promise that knows whether anybody has looked at it, so that a rejection which nobody sees is
 * reported and does not end the process.
 *
 * `await` and `then` both read `constructor`. The getter notes the look, and its answer, `Promise`,
 * keeps `await` on V8's fast path.
 */
export class CallPromise<Result> extends Promise<Result> {
  readonly #call: Call;
  readonly #resolve = lastResolve as (value: Result | Promise<never>) => void;
  #isSeen = false;

  static {
    void Object.defineProperty(this.prototype, 'constructor', {
      get(this: object): PromiseConstructor {
        if (#call in this && !isChaining) {
          this.#isSeen = true;
          this.#call.onAwait();
        }
        return Promise;
      },
    });
  }

  constructor(call: Call) {
    super(keepResolve);
    this.#call = call;
  }

  static following<Result>(source: Promise<Result>, call: Call): CallPromise<Result> {
    const follower = new CallPromise<Result>(call);
    source.then(follower.#resolve, (error) => follower.fail(error));
    return follower;
  }

  succeed(result: Result): void {
    this.#resolve(result);
  }

  fail(error: unknown): void {
    void this.#chain(undefined, ignore);
    this.#resolve(Promise.reject(error));
    if (!this.#isSeen) this.#call.onRejection(error, () => this.#isSeen);
  }

  override then<Fulfilled = Result, Rejected = never>(
    onFulfilled?: Handler<Result, Fulfilled>,
    onRejected?: Handler<unknown, Rejected>,
  ): Promise<Fulfilled | Rejected> {
    // Both handlers are how Promise.all, and an async function that returns this promise, wait.
    return onFulfilled && onRejected
      ? super.then(onFulfilled, onRejected)
      : this.#handOver(this.#chain(onFulfilled, onRejected));
  }

  override finally(onFinally?: (() => void) | null): Promise<Result> {
    return this.#handOver(this.#chain<Result, never>().finally(onFinally));
  }

  /** Ends when the call does, but is no look at it: it never rejects, and borrows no worker. */
  static unattended(call: unknown): unknown {
    return call instanceof Promise && #call in call ? call.#chain(undefined, ignore) : call;
  }

  [ADMISSION](): Promise<unknown> {
    const admission = this.#call.admission();
    if (!admission) return this;
    // A refusal reaches whoever asked for the admission, so the call need not report it too.
    const answered = admission.catch((refusal: unknown) => {
      this.#isSeen = true;
      throw refusal;
    });
    return CallPromise.following(answered, {
      onAwait: ignore,
      onRejection: (error, isSeen) => this.#call.onRejection(error, isSeen),
      admission: () => undefined,
    });
  }

  /** Attaches handlers without counting as a look. */
  #chain<Fulfilled, Rejected>(
    onFulfilled?: Handler<Result, Fulfilled>,
    onRejected?: Handler<unknown, Rejected>,
  ): Promise<Fulfilled | Rejected> {
    isChaining = true;
    const chained = super.then(onFulfilled, onRejected);
    isChaining = false;
    return chained;
  }

  /** From here on, it is the chained promise whose rejection must not go unseen. */
  #handOver<Next>(chained: Promise<Next>): Promise<Next> {
    this.#isSeen = true;
    return CallPromise.following(chained, this.#call);
  }
}
