import { currentTask, TaskAbandonedError, TaskRejectedError, type TaskView } from 'nestjs-async';
import { endsWithin, type PoolExecutor, type TaskOptions } from 'nestjs-async/internal';
import type { Claim } from '../store/job-store.js';

export type Outcome =
  | { readonly type: 'succeeded' }
  | { readonly type: 'failed'; readonly error: unknown; readonly task: TaskView | undefined }
  /** By shutdown, by a lost claim or by an executor with no room. It is no fault of the job. */
  | { readonly type: 'interrupted' };

/** What a job tells the worker that holds it. */
export interface Holder {
  onBusy(): void;
  onFree(): void;
  /** The job is back in its queue. */
  onDueIn(delay: number): void;
}

/** How long a body that shutdown has aborted gets to stop, before another worker may start it. */
const ABORT_GRACE_MILLIS = 500;

/** A job between its claim and the storing of its outcome. */
export class HeldJob {
  readonly #lost = new AbortController();

  constructor(
    readonly claim: Claim,
    readonly executor: PoolExecutor,
    readonly holder: Holder,
  ) {}

  get isLost(): boolean {
    return this.#lost.signal.aborted;
  }

  /** Workers that have died on this attempt. */
  get crashes(): number {
    const { crashes = 0, claims = 0 } = this.claim.envelope;
    return crashes + this.claim.retryCount - claims;
  }

  lose(): void {
    const { name } = this.claim.envelope;
    this.#lost.abort(new Error(`${name} was taken from this worker, whose heartbeat was late.`));
  }

  /** Runs `body` as a task. A timeout rejects a task early, but the job is held until it has ended. */
  async run(body: () => unknown, options: TaskOptions): Promise<Outcome> {
    let task: TaskView | undefined;
    let onEnd!: () => void;
    const ended = new Promise<void>((resolve) => (onEnd = resolve));
    const work = (): unknown => {
      task = currentTask();
      return body();
    };
    try {
      await this.executor.submit(work, { ...options, signal: this.#lost.signal, onEnd });
      return { type: 'succeeded' };
    } catch (error) {
      const isAbandoned = error instanceof TaskAbandonedError;
      await (isAbandoned ? endsWithin(ABORT_GRACE_MILLIS, ended) : ended);
      const hadNoRoom = !task && error instanceof TaskRejectedError;
      if (isAbandoned || hadNoRoom || this.isLost) return { type: 'interrupted' };
      return { type: 'failed', error, task };
    }
  }
}
