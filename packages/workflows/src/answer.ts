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
  /** The `resolve` of each promise that follows this one. */
  readonly #followers: object[] = [];
  #lastReject: object | undefined;
  /** What the body's own calls of `then` and `catch` have given. */
  readonly #derived: { readonly isAwaited: boolean }[] = [];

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
      for (const follower of this.#followers) decidedRaces.add(follower);
      resolve(value);
    };
    this.reject = (error) => {
      // The body may await it only after another step, so this is no unhandled rejection.
      void this.#chain(undefined, ignore);
      reject(error);
    };
  }

  /** A handler alone, as in `void step().catch(log)`, does not count. */
  get isAwaited(): boolean {
    const isFollowed = this.#looks > 0 || this.#followers.length > 0;
    return isFollowed || this.#derived.some(({ isAwaited }) => isAwaited);
  }

  /** Whether it was only in races, which others have won. Awaiting it again undoes that. */
  get isLost(): boolean {
    const followers = this.#followers;
    if (followers.length === 0 || followers.length !== this.#looks) return false;
    return this.#derived.length === 0 && followers.every((each) => decidedRaces.has(each));
  }

  /** Whether only one `Promise.all` or race follows the two. It gives all its members one `reject`. */
  isBeside(other: Answer): boolean {
    return this.#lastReject === other.#lastReject && this.#isOnlyAMember && other.#isOnlyAMember;
  }

  get #isOnlyAMember(): boolean {
    return this.#followers.length === 1 && this.#looks === 1 && this.#derived.length === 0;
  }

  override then<Fulfilled = Value, Rejected = never>(
    onFulfilled?: Handler<Value, Fulfilled>,
    onRejected?: Handler<unknown, Rejected>,
  ): Promise<Fulfilled | Rejected> {
    const chained = this.#chain(onFulfilled, onRejected);
    if (onFulfilled?.name === '' && onRejected?.name === '') {
      this.#followers.push(onFulfilled);
      this.#lastReject = onRejected;
      if (this.#isFulfilled) decidedRaces.add(onFulfilled);
      return chained;
    }
    // So that `sleep().then(…)` can win a race too.
    const next = new Answer<Fulfilled | Rejected>();
    this.#derived.push(next);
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
