import type { ContextSnapshot, StartedTask } from 'nestjs-async/extension';
import { inCleanContext, startTimer } from 'nestjs-async/internal';
import type { Payload } from 'nestjs-async/internal/codec';
import type { Handler } from '../durable-methods.js';
import type { Claim, ClaimPatch } from 'nestjs-async/internal/engine';
import type { CurrentJob } from './current-job.js';

export interface RestoredCall {
  readonly args: unknown[];
  readonly context: ContextSnapshot;
}

const PROGRESS_MILLIS = 250;

/**
 * How long a body may go on after its claim is found to be lost. One that has blocked the event loop
 * is often about to end, but after an abort its return may only mean that it gave up. The time
 * grows with each crash, so that a job which always blocks can still get to its end.
 */
const lastChanceOf = ({ crashes }: Claim): number => 1_000 * 4 ** Math.min(crashes, 3);

/** A job in this process, between its claim and the storing of its outcome. */
export class ClaimedJob implements CurrentJob {
  /** Epoch milliseconds, once its method has been called. */
  startedAt: number | undefined;
  call: RestoredCall | undefined;
  task: StartedTask | undefined;
  result: Payload | undefined;
  /** Why the job is no longer this worker's to run. */
  interruption: { readonly kind: 'finished' | 'lost'; readonly reason: Error } | undefined;
  /** It was aborted, and has not stopped. */
  isStuck = false;
  hasEnded = false;
  #progress: (() => Payload) | undefined;
  #hasUnsavedProgress = false;
  #isSavingProgress = false;

  constructor(
    readonly claim: Claim,
    readonly handler: Handler,
    /** It never rejects. */
    readonly save: (claim: Claim, patch: ClaimPatch) => Promise<void>,
  ) {}

  get id(): string {
    return this.claim.id;
  }

  get progress(): Payload | undefined {
    return this.#progress?.();
  }

  setProgress(progress: unknown): void {
    const encode = (): Payload => this.handler.method.codec.encode({ progress });
    // Anything but a number must be copied, or refused, at the call.
    const encoded = typeof progress === 'number' ? undefined : encode();
    this.#progress = encoded ? () => encoded : encode;
    this.#hasUnsavedProgress = true;
    if (!this.#isSavingProgress) inCleanContext(() => void this.#saveProgress());
  }

  setResult(result: unknown): void {
    this.result = this.handler.method.codec.encode({ result });
  }

  interrupt(kind: 'finished' | 'lost', reason: Error): void {
    if (this.interruption) return;
    this.interruption = { kind, reason };
    const abort = (): void => this.task?.cancel(reason);
    if (kind === 'finished') abort();
    else startTimer(lastChanceOf(this.claim), abort, { background: true });
  }

  async #saveProgress(): Promise<void> {
    this.#isSavingProgress = this.#hasUnsavedProgress && !this.hasEnded;
    if (!this.#isSavingProgress) return;
    this.#hasUnsavedProgress = false;
    await this.save(this.claim, { startedAt: this.startedAt, progress: this.progress });
    startTimer(PROGRESS_MILLIS, () => void this.#saveProgress(), { background: true });
  }
}
