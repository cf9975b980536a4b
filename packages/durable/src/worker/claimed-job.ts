import type { ContextSnapshot, StartedTask, TaskJob } from 'nestjs-async/extension';
import { startTimer } from 'nestjs-async/internal';
import { messageOf, type Payload } from 'nestjs-async/internal/codec';
import type { Claim } from 'nestjs-async/internal/engine';
import type { Handler } from '../durable-methods.js';

export interface RestoredCall {
  readonly args: unknown[];
  readonly context: ContextSnapshot;
}

/** What a job tells the worker that holds it. */
export interface JobHolder {
  readonly workerId: string;
  /** The job has something that the store lacks. */
  saveSoon(): void;
  /** Its body was aborted, and has not stopped. */
  onStuck(): void;
  /** Tells `onUncaughtError`, in the job's context. */
  report(job: ClaimedJob, error: unknown): void;
}

/** The times, by `performance.now()`, that the jobs of one claim share. */
export interface ClaimTimes {
  readonly askedAt: number;
  readonly arrivedAt: number;
}

/**
 * How long a body may go on after its claim is found to be lost. One that has blocked the event loop
 * is often about to end, but after an abort its return may only mean that it gave up. The time
 * grows with each crash, so that a job which always blocks can still get to its end.
 */
const lastChanceOf = ({ crashes }: Claim): number => 1_000 * 4 ** Math.min(crashes, 3);

/** A job in this process, between its claim and the storing of its outcome. */
export class ClaimedJob implements TaskJob {
  /** By `performance.now()`, once it has a slot and may use it. */
  beganAt: number | undefined;
  /** Epoch milliseconds, once its attempt has begun. */
  startedAt: number | undefined;
  call: RestoredCall | undefined;
  /** The task that an interruption aborts. */
  task: StartedTask | undefined;
  result: Payload | undefined;
  /** Why the job is no longer this worker's to run. */
  interruption: { readonly kind: 'finished' | 'lost'; readonly reason: Error } | undefined;
  /** For a workflow. It gets `Inbox.version` after each heartbeat. */
  onInboxVersion: ((version: number) => void) | undefined;
  isShownAsRunning: boolean;
  hasUnsavedProgress = false;
  /** It was aborted, and has not stopped. */
  isStuck = false;
  /** Its outcome is decided. */
  hasEnded = false;
  #progress: Payload | number | undefined;
  #hasBadProgress = false;
  #released: Promise<void> | undefined;
  #onReleased: (() => void) | undefined;

  constructor(
    readonly claim: Claim,
    readonly handler: Handler,
    readonly times: ClaimTimes,
    readonly holder: JobHolder,
  ) {
    this.isShownAsRunning = claim.isStarted;
  }

  get id(): string {
    return this.claim.id;
  }

  get progress(): Payload | undefined {
    const progress = this.#progress;
    return typeof progress === 'number' ? this.handler.method.codec.encode({ progress }) : progress;
  }

  /** For a job that is still held. Resolves when its outcome is stored, or never will be. */
  get released(): Promise<void> {
    return (this.#released ??= new Promise((resolve) => (this.#onReleased = resolve)));
  }

  release(): void {
    this.#onReleased?.();
  }

  setProgress(progress: unknown): void {
    try {
      // Anything but a number must be copied at the call.
      this.#progress =
        typeof progress === 'number' ? progress : this.handler.method.codec.encode({ progress });
    } catch (error) {
      if (!this.#hasBadProgress) this.report(error);
      this.#hasBadProgress = true;
      return;
    }
    this.hasUnsavedProgress = true;
    this.holder.saveSoon();
  }

  /** A value that cannot be stored must not fail the attempt, or the work would be done again. */
  setResult(result: unknown): void {
    try {
      this.result = this.handler.method.codec.encode({ result });
    } catch (error) {
      // So that `resultOf` does not take it for a method that has returned nothing.
      this.result = this.handler.method.codec.encode({ refusal: messageOf(error) });
      this.holder.report(this, error);
    }
  }

  report(error: unknown): void {
    this.holder.report(this, error);
  }

  interrupt(kind: 'finished' | 'lost', reason: Error): void {
    if (this.interruption) return;
    this.interruption = { kind, reason };
    const abort = (): void => this.task?.cancel(reason);
    if (kind === 'finished') abort();
    else startTimer(lastChanceOf(this.claim), abort, { background: true });
  }
}
