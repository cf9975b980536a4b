/**
 * What somebody waits for. `'callback'` is a handler on a chain that nobody awaits: the code that
 * attached it may be waiting for it, or may have gone on.
 */
export type WaitKind = 'result' | 'admission' | 'callback';

/** The call behind a promise and behind every promise that is chained to it. */
export interface Call {
  onWait(kind: WaitKind): void;
  /** Runs `check` on the next turn of the event loop. Shutdown waits for that. */
  checkLater(check: () => void): void;
  /** Reports a failure that nobody has seen, once for all the promises of the call. */
  report(error: unknown): void;
  /** What `accepted()` waits for. `undefined` stands for the outcome itself. */
  admission(): Promise<void> | undefined;
}

export const ADMISSION = Symbol.for('nestjs-async:admission');

type Handler<Input, Output> = ((input: Input) => Output | PromiseLike<Output>) | null | undefined;

const ignore = (): void => {};

// The size of a queued task decides the cost of garbage collection. So all promises share one
// executor function, and only `resolve` is kept: resolving with a rejected promise rejects.
let lastResolve: (value: never) => void = ignore;
function keepResolve(resolve: typeof lastResolve): void {
  lastResolve = resolve;
}

let isChaining = false;

/** Whether this is the `resolve` or `reject` of another promise, which then waits for the call. */
export function isResolver(handler: Handler<never, unknown>): boolean {
  return handler?.name === '' && handler.toString() === 'function () { [native code] }';
}

/**
 * A promise that knows whether anybody has looked at it, so that a rejection which nobody sees is
 * reported and does not end the process.
 *
 * `await`, `Promise.all` and `Promise.resolve` read `constructor`. The getter notes that, and its
 * answer, `Promise`, keeps `await` on V8's fast path. `Promise.resolve(call)` attaches no handler,
 * so a promise that was looked at rejects like any other, and Node tells if that goes unhandled.
 */
export class CallPromise<Result> extends Promise<Result> {
  readonly #call: Call;
  readonly #resolve = lastResolve as (value: Result | Promise<never>) => void;
  /** An error is held back until somebody looks, or until it is reported. */
  #state: 'unseen' | 'handled' | 'awaited' | { error: unknown } = 'unseen';

  static {
    void Object.defineProperty(this.prototype, 'constructor', {
      get(this: object): PromiseConstructor {
        if (#call in this && !isChaining) {
          this.#see('awaited');
          this.#call.onWait('result');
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
    source.then(
      (result) => follower.succeed(result),
      (error) => follower.fail(error),
    );
    return follower;
  }

  /**
   * Resolves when the call ends, and never rejects. Awaiting it neither handles the call's error nor
   * counts as waiting for the task.
   */
  static unattended(call: unknown): unknown {
    return call instanceof Promise && #call in call ? call.#chain(undefined, ignore) : call;
  }

  succeed(result: Result): void {
    this.#resolve(result);
  }

  fail(error: unknown): void {
    if (this.#state !== 'unseen') return this.#resolve(Promise.reject(error));
    this.#state = { error };
    this.#call.checkLater(() => {
      if (typeof this.#state !== 'object') return;
      this.markHandled();
      this.#call.report(error);
    });
  }

  /** Stops its failure from being reported, because someone is told of it in another way. */
  markHandled(): void {
    void this.#chain(undefined, ignore);
    this.#see('handled');
  }

  override then<Fulfilled = Result, Rejected = never>(
    onFulfilled?: Handler<Result, Fulfilled>,
    onRejected?: Handler<unknown, Rejected>,
  ): Promise<Fulfilled | Rejected> {
    if (typeof onFulfilled !== 'function') {
      if (isResolver(onRejected)) this.#call.onWait('result');
      return this.#handOver(this.#chain(null, onRejected));
    }
    const isForPromise = isResolver(onFulfilled);
    if (isForPromise && onRejected) return super.then(onFulfilled, onRejected);
    this.#call.onWait(isForPromise || isResolver(onRejected) ? 'result' : 'callback');
    return this.#handOver(this.#chain(onFulfilled, onRejected));
  }

  override finally(onFinally?: (() => void) | null): Promise<Result> {
    this.#call.onWait('callback');
    return this.#handOver(this.#chain<Result, never>().finally(onFinally));
  }

  [ADMISSION](): Promise<void> {
    const call = this.#call;
    const admission = call.admission();
    if (!admission) return this.then(ignore);
    // A refusal reaches whoever asked for the admission, so the call need not report it too.
    const answered = admission.catch((refusal: unknown) => {
      this.markHandled();
      throw refusal;
    });
    return CallPromise.following(answered, {
      onWait: (kind) => call.onWait(kind === 'result' ? 'admission' : kind),
      checkLater: (check) => call.checkLater(check),
      report: (error) => call.report(error),
      admission: () => undefined,
    });
  }

  #see(how: 'handled' | 'awaited'): void {
    const before = this.#state;
    this.#state = how;
    if (typeof before === 'object') this.#resolve(Promise.reject(before.error));
  }

  /** Attaches handlers without counting as a look. */
  #chain<Fulfilled = Result, Rejected = never>(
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
    this.#see('handled');
    return CallPromise.following(chained, this.#call);
  }
}
