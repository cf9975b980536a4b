import { coalesce, endsWithin, MAX_BATCH_ITEMS, nextTurn } from 'nestjs-async/internal';
import type { Command, EngineContext, TakenId } from 'nestjs-async/internal/engine';
import type { Transaction } from 'nestjs-async/transactions';
import { UNFLUSHED, type Store } from './store.js';

/** How often a call that waits for a long pass asks whether its own rows are through. */
const RECHECK_MILLIS = 100;

/** A step that starts ahead reads all the rows that it passes. So after this many, the oldest get a turn. */
const MAX_STEPS_AHEAD = 4;

interface Relayed {
  readonly oldest: number | null;
  readonly newest: number | null;
  readonly ahead: number | null;
  readonly command: Command | null;
  readonly refusal: string | null;
  readonly taken: TakenId[] | null;
}

/** Lets what the application's transactions have committed take effect. Any process can do that. */
export class Inbox {
  readonly #passes = coalesce(() => this.#pass());
  /** The first row of a transaction of this process, which need not wait for unrelated older ones. */
  #since = 0;
  #isStopped = false;

  constructor(
    private readonly store: Store,
    private readonly context: EngineContext,
  ) {}

  /** Resolves when every row that was committed before the call has taken effect, or is set aside. */
  flush(): Promise<void> {
    // A pass would wait for the transaction that is being served, and `flushIn` has done its work.
    return this.store.isPeeking ? Promise.resolve() : this.#passes.add();
  }

  /** On PGlite, for the transaction that is holding the connection. Its rollback brings the rows back. */
  async flushIn(transaction: Transaction): Promise<void> {
    const relay = `SELECT ${this.store.schema}.durable_relay(0, ${MAX_BATCH_ITEMS})::text AS step`;
    while (transaction.sql) {
      const { rows } = await transaction.sql.query<{ step: string }>(relay);
      const step = JSON.parse(rows[0]!.step) as Relayed;
      this.#report(step);
      if (!step.oldest) return;
    }
  }

  /** Flushes for as long as a control is waiting, or a job with one of these ids or keys, or labels. */
  async flushFor(keys: readonly string[], labels?: readonly string[]): Promise<void> {
    let flushed: Promise<void> | undefined;
    while (await this.store.call('durable_is_pending', [keys, labels])) {
      if (await endsWithin(RECHECK_MILLIS, (flushed ??= this.flush()))) return;
    }
  }

  flushInBackground(since = 0): void {
    this.#since ||= since;
    this.flush().catch(this.store.onTrouble);
  }

  /** Each pass that was asked for gets one more step. The rest stay for the next process. */
  stop(): Promise<void> {
    this.#isStopped = true;
    return this.#passes.idle();
  }

  async #pass(): Promise<void> {
    let last: number | undefined;
    let ahead: number | null = null;
    for (let steps = 1; ; steps++, await nextTurn()) {
      const mayGoAhead = steps % (MAX_STEPS_AHEAD + 1) > 0;
      const since: number | null = mayGoAhead ? this.#takeSince() || ahead : 0;
      // If a crash of the database undoes this, the rows are back in the inbox.
      const step: Relayed = await this.store.call<Relayed>(
        'durable_relay',
        [since, MAX_BATCH_ITEMS],
        UNFLUSHED,
      );
      this.#report(step);
      if (mayGoAhead) ahead = step.ahead;
      // Under steady load the inbox is never empty, so a pass ends with the rows that it began with.
      last ??= step.newest ?? 0;
      if (step.oldest === null || step.oldest > last || this.#isStopped) return;
    }
  }

  #takeSince(): number {
    const since = this.#since;
    this.#since = 0;
    return since;
  }

  #report({ command, refusal, taken }: Relayed): void {
    for (const each of taken ?? []) this.context.onTaken?.(each);
    if (!command) return;
    if (refusal !== null) this.context.onStuck(command, new Error(refusal));
    else if ('signal' in command) this.context.onUndelivered(command.signal, command.ids);
  }
}
