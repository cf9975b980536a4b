import { runCallbackTransaction } from './callback-transaction.js';
import { frames, scopeInEffect } from './current-transaction.js';
import { addedFromNow, addScope, isOrphan, openScope } from './known-scopes.js';
import { parentOf, unendedScope } from './known-scopes.js';
import { commitScope, releaseScope, rollBackScope } from './manual-transaction.js';
import type {
  HandleDescription,
  TransactionAdapter,
  TransactionTracker,
} from './transaction-adapter.js';
import type { TransactionScope } from './transaction-scope.js';

/** Turns what one adapter reports into scopes. */
export class Tracker<Handle> implements TransactionTracker<Handle> {
  /** False if we track the ORM only because it is a provider. Then we must add no error or SQL. */
  isAsked: boolean;

  constructor(
    private readonly adapter: TransactionAdapter<unknown, Handle>,
    { isAsked = true } = {},
  ) {
    this.isAsked = isAsked;
  }

  run<Result>(
    begin: (run: (handle: Handle) => Promise<unknown>) => PromiseLike<Result>,
    work: (handle: Handle) => unknown,
    outer?: Handle,
  ): Promise<Result> {
    const start = (): Promise<Result> =>
      runCallbackTransaction({
        begin,
        work,
        describe: (handle) => this.adapter.describe(handle),
        open: (handle, description) => this.#openReported(handle, description),
        isAsked: this.isAsked,
      });
    return this.#writesIn(outer)?.then(start) ?? start();
  }

  async begin(begin: () => PromiseLike<Handle>, outer?: Handle): Promise<Handle> {
    const writes = this.#writesIn(outer);
    if (writes) await writes;
    const isNew = addedFromNow();
    const handle = await begin();
    const description = this.adapter.describe(handle);
    const known = openScope(description.id);
    // If something has wrapped our method and the ORM was tracked again, it is reported twice.
    if (!known || !isNew(known)) this.#openReported(handle, description);
    return handle;
  }

  commit<Result>(
    handle: Handle,
    commit: () => PromiseLike<Result>,
    rollback: (error: unknown) => PromiseLike<unknown>,
  ): Promise<Result> {
    return commitScope(this.#idOf(handle), commit, rollback);
  }

  rollback(handle: Handle, rollback: () => PromiseLike<unknown>): Promise<unknown> {
    return rollBackScope(this.#idOf(handle), rollback);
  }

  committed(handle: Handle): void {
    unendedScope(this.#idOf(handle))?.end('committed');
  }

  released(handle: Handle): Promise<void> {
    return releaseScope(this.#idOf(handle));
  }

  within<Result>(handle: Handle, hook: () => Result): Result {
    const scope = openScope(this.#idOf(handle));
    const outer = frames.getStore();
    if (!scope || scope.outermost === scopeInEffect(outer)?.outermost) return hook();
    return frames.run({ scope, outer }, hook);
  }

  suspend<Result>(work: () => Result): Result {
    return frames.run(undefined, work);
  }

  open(
    handle: Handle,
    description: HandleDescription,
    parent: TransactionScope | undefined,
  ): TransactionScope {
    this.adapter.watch?.(handle, this);
    return addScope(handle, description, parent, this.adapter);
  }

  /** Unasked, a savepoint of an unknown transaction is not refused, and stays unknown too. */
  #openReported(handle: Handle, description: HandleDescription): TransactionScope | undefined {
    if (!this.isAsked && isOrphan(description)) return undefined;
    return this.open(handle, description, parentOf(description));
  }

  #idOf(handle: Handle): object {
    return this.adapter.describe(handle).id;
  }

  /** A write still under way would land in the savepoint, and be lost if that is rolled back. */
  #writesIn(outer: Handle | undefined): Promise<void> | undefined {
    const scope = outer && openScope(this.#idOf(outer));
    return scope && scope.hasWrites ? scope.writesSettled() : undefined;
  }
}
