/** Stands in for a promise, and asks for the real one only when a handler is attached. */
export class LazyPromise<Result> implements Promise<Result> {
  declare readonly [Symbol.toStringTag]: string;

  constructor(private readonly create: () => Promise<Result>) {}

  then<Fulfilled = Result, Rejected = never>(
    onFulfilled?: ((result: Result) => Fulfilled | PromiseLike<Fulfilled>) | null,
    onRejected?: ((error: unknown) => Rejected | PromiseLike<Rejected>) | null,
  ): Promise<Fulfilled | Rejected> {
    return this.create().then(onFulfilled, onRejected);
  }

  catch<Rejected = never>(
    onRejected?: ((error: unknown) => Rejected | PromiseLike<Rejected>) | null,
  ): Promise<Result | Rejected> {
    return this.create().catch(onRejected);
  }

  finally(onFinally?: (() => void) | null): Promise<Result> {
    return this.create().finally(onFinally);
  }
}
