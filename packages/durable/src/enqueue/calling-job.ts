import { AsyncLocalStorage } from 'node:async_hooks';
import type { ContextPropagator } from 'nestjs-async/extension';
import { findCurrentJob } from 'nestjs-async/internal';

/**
 * The id of the job that the calling code works for, also in the tasks that the job starts. A call
 * with that job's own dedupe key is its follow-up, and no duplicate.
 */
export class CallingJob implements ContextPropagator<string> {
  readonly name = 'calling job';
  readonly isLocal = true;
  readonly #ids = new AsyncLocalStorage<string>();

  capture(): string | undefined {
    return findCurrentJob()?.id ?? this.#ids.getStore();
  }

  restore<Result>(id: string, run: () => Result): Result {
    return this.#ids.run(id, run);
  }
}
