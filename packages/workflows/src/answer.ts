type Handler<Input, Output> = ((input: Input) => Output | PromiseLike<Output>) | null | undefined;

const ignore = (): void => {};

/** `Promise.race` gives all its members one `resolve`. These are the ones that have been called. */
const decidedRaces = new WeakSet<object>();

let isChaining = false;

/**
 * What a body gets for an operation: a promise that can tell whether the body still waits for it.
 * Without that, a wait that has lost a race would take a signal that was meant for a later one.
 *
 * `await` and `Promise.race` both read `constructor`. Only the race then calls `then`.
 */
export class Answer<Value = unknown> extends Promise<Value> {
  readonly resolve: (value: Value) => void;
  readonly reject: (error: unknown) => void;
  #looks = 0;
  #isFulfilled = false;
  /** The `resolve` of each promise that follows this one, or `undefined` for any other handler. */
  readonly #followers: (object | undefined)[] = [];

  static {
    void Object.defineProperty(this.prototype, 'constructor', {
      get(this: object): PromiseConstructor {
        if (#looks in this && !isChaining) this.#looks++;
        return Promise;
      },
    });
  }

  constructor() {
    let settlers!: [(value: Value) => void, (error: unknown) => void];
    super((...given) => (settlers = given));
    const [resolve, reject] = settlers;
    this.resolve = (value) => {
      this.#isFulfilled = true;
      for (const follower of this.#followers) if (follower) decidedRaces.add(follower);
      resolve(value);
    };
    this.reject = (error) => {
      // The body may await it only after another step, so this is no unhandled rejection.
      void this.#chain(undefined, ignore);
      reject(error);
    };
  }

  get isAwaited(): boolean {
    return this.#looks > 0 || this.#followers.length > 0;
  }

  /** Whether it was only in races, which others have won. Awaiting it again undoes that. */
  get isLost(): boolean {
    const followers = this.#followers;
    if (followers.length === 0 || followers.length !== this.#looks) return false;
    return followers.every((follower) => follower && decidedRaces.has(follower));
  }

  override then<Fulfilled = Value, Rejected = never>(
    onFulfilled?: Handler<Value, Fulfilled>,
    onRejected?: Handler<unknown, Rejected>,
  ): Promise<Fulfilled | Rejected> {
    const chained = this.#chain(onFulfilled, onRejected);
    if (onFulfilled?.name === '' && onRejected?.name === '') {
      this.#followers.push(onFulfilled);
      if (this.#isFulfilled) decidedRaces.add(onFulfilled);
      return chained;
    }
    this.#followers.push(undefined);
    // So that `sleep().then(…)` can win a race too.
    const next = new Answer<Fulfilled | Rejected>();
    chained.then(next.resolve, next.reject);
    return next;
  }

  #chain<Fulfilled, Rejected>(
    onFulfilled?: Handler<Value, Fulfilled>,
    onRejected?: Handler<unknown, Rejected>,
  ): Promise<Fulfilled | Rejected> {
    isChaining = true;
    const chained = super.then(onFulfilled, onRejected);
    isChaining = false;
    return chained;
  }
}
