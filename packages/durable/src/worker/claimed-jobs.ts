import { randomInt } from 'node:crypto';
import type { AsyncRuntime } from 'nestjs-async/extension';
import { batchesOf, inCleanContext, LeaseLostError, sleep } from 'nestjs-async/internal';
import { startLastingTimer, startTimer, type Timer } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';
import { settlementOf } from 'nestjs-async/internal/engine';
import type { AttemptRecord, Claim, ClaimPatch, HeldClaim } from 'nestjs-async/internal/engine';
import type { JobEngine, Settlement } from 'nestjs-async/internal/engine';
import type { DurableMethods } from '../durable-methods.js';
import { keepFinishedOf, type DurableSettings } from '../durable-options.js';
import { JobCancelledError } from '../errors.js';
import { executorOf, REQUEUE, type Verdict } from './attempt-runner.js';
import { ClaimedJob, type JobHolder } from './claimed-job.js';
import type { OutcomeCounts } from './outcome-counts.js';
import { RETRY_MILLIS, RetryingWriter } from './retrying-writer.js';

/** A job that ends sooner costs no write but its claim and its outcome. */
const SAVE_MILLIS = 250;

/** In a backlog, how long an outcome may wait for others to share its write. */
const GATHER_MILLIS = 50;

/** It does not quote the store's error, which may hold the very value that was refused. */
const REFUSAL = 'The store has refused its result or its progress.';

export interface ClaimedJobsParts {
  readonly runtime: AsyncRuntime;
  readonly settings: DurableSettings;
  readonly engine: JobEngine;
  readonly methods: DurableMethods;
  readonly counts: OutcomeCounts;
  readonly workerId: string;
  readonly onTrouble: (error: unknown) => void;
  /** A job of this process has reached its final state. */
  readonly onFinished: (id: string) => void;
}

/** A job whose outcome is on its way to the store. */
interface Ending {
  readonly job: ClaimedJob;
  readonly verdict: Verdict;
  readonly onReleased: () => void;
  /** Set from the second try on, after the store has refused the values of the first. */
  readonly isBare?: boolean;
}

interface StartRequest {
  readonly claim: Claim;
  readonly answer: (mayStart: boolean) => void;
}

const sizeOf = ({ progress, result }: AttemptRecord): number =>
  (progress?.payload.length ?? 0) + (result?.payload.length ?? 0);

const keyOf = ({ id, token }: Settlement['claim']): string => `${token} ${id}`;

/** The jobs that this process has claimed, and every write about them. */
export class ClaimedJobs implements JobHolder {
  readonly workerId: string;
  /** Those that count for `runDue`: the job was run, or given up. */
  attemptsEnded = 0;
  readonly #jobs = new Set<ClaimedJob>();
  readonly #starts: RetryingWriter<StartRequest>;
  readonly #endings: RetryingWriter<Ending>;
  readonly #gathered: Ending[] = [];
  #gatherTimer: Timer | undefined;
  /** It begins at random, so that no two workers use the same one. */
  #nextToken = randomInt(2 ** 46);
  readonly #unansweredTokens = new Set<number>();
  /** Lets shutdown and `settled()` stop waiting. */
  #endPending: (() => void) | undefined;
  #isSaveDue = false;
  #isAbandoned = false;

  constructor(private readonly parts: ClaimedJobsParts) {
    const { runtime, engine, onTrouble } = parts;
    this.workerId = parts.workerId;
    const writer = { engine, onTrouble, isShuttingDown: () => runtime.lifecycle.isShuttingDown };
    this.#starts = new RetryingWriter<StartRequest>(writer, {
      write: async (requests) => {
        const answers = await engine.worker.start(requests.map(({ claim }) => claim));
        requests.forEach(({ answer }, index) => answer(answers[index]!));
      },
      onFailure: ({ answer }, error) => {
        onTrouble(error);
        // Handed back at once, it would be claimed and refused again without a pause.
        void sleep(RETRY_MILLIS).then(() => answer(false));
      },
    });
    this.#endings = new RetryingWriter<Ending>(writer, {
      write: (endings) => this.#store(endings),
      onFailure: (ending, error) => this.#onNotStored(ending, error),
      sizeOf: ({ verdict }) => sizeOf(verdict),
    });
  }

  get all(): ReadonlySet<ClaimedJob> {
    return this.#jobs;
  }

  async claim(queue: string, limit: number, freeSlots: number): Promise<ClaimedJob[]> {
    const { engine, methods, runtime } = this.parts;
    this.#storeGathered();
    const token = this.#nextToken++;
    const askedAt = performance.now();
    this.#unansweredTokens.add(token);
    try {
      const claims = await engine.worker.claim({ queue, token, limit, freeSlots });
      const times = { askedAt, arrivedAt: performance.now() };
      if (claims.length > 0) this.#endPending ??= runtime.pending.begin('durable jobs');
      return claims.map((claim) => {
        const job = new ClaimedJob(claim, methods.find(claim.name)!, times, this);
        this.#jobs.add(job);
        return job;
      });
    } finally {
      this.#unansweredTokens.delete(token);
    }
  }

  /** Whether the job may start now. It never rejects. */
  async askToStart(job: ClaimedJob): Promise<boolean> {
    const { claim } = job;
    const mayStart = await new Promise<boolean>((answer) => this.#starts.add({ claim, answer }));
    job.isShownAsRunning ||= mayStart;
    return mayStart;
  }

  /** It never rejects. */
  saveIsAlone({ claim }: ClaimedJob, isAlone: boolean): Promise<void> {
    return this.parts.engine.worker.save([{ claim, isAlone }]).catch(this.parts.onTrouble);
  }

  saveSoon(): void {
    if (this.#isSaveDue) return;
    this.#isSaveDue = true;
    inCleanContext(() => startTimer(SAVE_MILLIS, () => void this.#save(), { background: true }));
  }

  /**
   * Stores the outcome, however long that takes, and then lets go of the job. In a backlog the write
   * goes out with the next claim, because a statement costs far more than a quick job.
   */
  settle(job: ClaimedJob, verdict: Verdict, onReleased: () => void, isInBacklog = false): void {
    job.hasEnded = true;
    // Thousands of jobs can wait for this write, and the collector copies all that they hold.
    job.task = undefined;
    this.#gathered.push({ job, verdict, onReleased });
    if (!isInBacklog) return this.#storeGathered();
    this.#gatherTimer ??= inCleanContext(() =>
      startLastingTimer(GATHER_MILLIS, () => this.#storeGathered()),
    );
  }

  report({ claim, call }: ClaimedJob, error: unknown): void {
    const { name, id, queue } = claim;
    const task = { name, id, executor: executorOf(queue), args: call?.args ?? [] };
    this.parts.runtime.errors.report(error, task, call?.context);
  }

  /** Shutdown has run out of time, so it no longer waits for a body that does not stop. */
  abandon(): void {
    this.#isAbandoned = true;
    this.#endPendingIfDone();
  }

  onStuck(): void {
    this.#endPendingIfDone();
  }

  /**
   * Call it before a heartbeat is sent, and give its result the claims of the answer. That interrupts
   * the jobs that were cancelled or lost, and hands back the claims that never arrived here. A claim
   * that comes or goes while the heartbeat is under way is left to the next one.
   */
  prepareComparison(): (stored: readonly HeldClaim[]) => void {
    const held = [...this.#jobs];
    const unanswered = new Set(this.#unansweredTokens);
    const firstLater = this.#nextToken;
    return (stored) => {
      const unmatched = new Map(stored.map((claim) => [keyOf(claim), claim]));
      for (const job of held) {
        const key = keyOf(job.claim);
        if (!job.hasEnded) inform(job, unmatched.get(key));
        unmatched.delete(key);
      }
      const strays = [...unmatched.values()].filter(
        ({ token }) => token < firstLater && !unanswered.has(token),
      );
      // If this fails, the next heartbeat shows them again.
      this.#handBack(strays).catch(this.parts.onTrouble);
    };
  }

  async #handBack(strays: readonly HeldClaim[]): Promise<void> {
    for (const batch of batchesOf(strays)) {
      const settlements = batch.map(({ id, token }) => settlementOf({ id, token }, REQUEUE, {}, 0));
      await this.parts.engine.worker.settle(settlements);
    }
  }

  /** Stores the progress of the jobs that have run for a while, and that they have started. */
  async #save(): Promise<void> {
    const isUnsaved = (job: ClaimedJob): boolean =>
      job.startedAt !== undefined &&
      !job.hasEnded &&
      (job.hasUnsavedProgress || !job.isShownAsRunning);
    // A timer can fire a millisecond early.
    const cutoff = performance.now() - SAVE_MILLIS + 2;
    const due = [...this.#jobs].filter((job) => isUnsaved(job) && job.beganAt! <= cutoff);
    const patches = due.map((job): [ClaimedJob, ClaimPatch] => {
      const progress = job.hasUnsavedProgress ? job.progress : undefined;
      job.hasUnsavedProgress = false;
      return [job, { claim: job.claim, startedAt: job.startedAt, progress }];
    });
    for (const batch of batchesOf(patches, ([, patch]) => sizeOf(patch))) {
      try {
        await this.parts.engine.worker.save(batch.map(([, patch]) => patch));
        for (const [job] of batch) job.isShownAsRunning = true;
      } catch (error) {
        this.parts.onTrouble(error);
        if (!this.parts.engine.isOutage(error)) continue;
        for (const [job, { progress }] of batch) job.hasUnsavedProgress ||= progress !== undefined;
      }
    }
    this.#isSaveDue = false;
    if ([...this.#jobs].some(isUnsaved)) this.saveSoon();
  }

  #storeGathered(): void {
    this.#gatherTimer?.cancel();
    this.#gatherTimer = undefined;
    for (const ending of this.#gathered) this.#endings.add(ending);
    this.#gathered.length = 0;
  }

  async #store(endings: readonly Ending[]): Promise<void> {
    const { engine, settings } = this.parts;
    const settlements = endings.map(({ job: { claim }, verdict }) =>
      settlementOf(claim, verdict.outcome, verdict, keepFinishedOf(settings, claim.queue)),
    );
    const hasDecided = await engine.worker.settle(settlements);
    endings.forEach((ending, index) => {
      if (hasDecided[index]) this.#announce(ending);
      this.#release(ending);
    });
  }

  #announce({ job, verdict: { outcome, recovered, failure } }: Ending): void {
    const { runtime, counts, onFinished } = this.parts;
    const { method } = job.handler;
    const { type } = outcome;
    if (type === 'completed') counts.add(method, recovered ? 'recovered' : 'completed');
    else if (type === 'retry') counts.add(method, 'retried');
    else if (type === 'dead') {
      const { queue, name, id } = job.claim;
      const { error } = failure!;
      counts.add(method, 'dead');
      runtime.events.publish({ type: 'durable.dead-letter', queue, name, id, error });
      this.report(job, error);
    }
    if (type === 'completed' || type === 'dead' || type === 'cancelled') onFinished(job.id);
  }

  /** If the store has refused the job's values, the same outcome is stored without them. */
  #onNotStored(ending: Ending, cause: unknown): void {
    const { job, verdict } = ending;
    if (this.parts.engine.isOutage(cause) || (ending.isBare && !verdict.result)) {
      this.parts.onTrouble(cause);
      return this.#release(ending);
    }
    if (ending.isBare) {
      // The store takes no result at all, so the job's error has to tell of the refusal.
      const error = verdict.error ?? { name: 'Error', message: REFUSAL };
      return this.#endings.add({ ...ending, verdict: { ...verdict, result: undefined, error } });
    }
    const problem = `The store has refused the result, progress or error of ${job.claim.name}`;
    const message = `${problem}, so its outcome is stored without them`;
    this.report(job, new Error(`${message}: ${messageOf(cause)}`, { cause }));
    const error = verdict.error && { name: 'Error', message: 'The error could not be stored.' };
    const attempt = verdict.attempt && { ...verdict.attempt, error };
    // So that `resultOf` does not take it for a method that has returned nothing.
    const hasResult = verdict.result && verdict.outcome.type === 'completed';
    const result = hasResult ? job.handler.method.codec.encode({ refusal: REFUSAL }) : undefined;
    const bare = { ...verdict, result, progress: undefined, error, attempt };
    this.#endings.add({ ...ending, verdict: bare, isBare: true });
  }

  #release({ job, verdict, onReleased }: Ending): void {
    this.#jobs.delete(job);
    const isSuspended = verdict.outcome.type === 'suspend';
    if (isSuspended || (verdict.attempt ?? verdict.failure)) this.attemptsEnded++;
    this.#endPendingIfDone();
    onReleased();
    job.release();
  }

  #endPendingIfDone(): void {
    if (this.#jobs.size > 0 && !this.#isAbandoned) return;
    for (const { isStuck } of this.#jobs) if (!isStuck) return;
    this.#endPending?.();
    this.#endPending = undefined;
  }
}

function inform(job: ClaimedJob, stored: HeldClaim | undefined): void {
  const { name } = job.claim;
  if (!stored) job.interrupt('lost', new LeaseLostError(name));
  else if (stored.isFinished) job.interrupt('finished', new JobCancelledError(name));
  else if (stored.inboxVersion !== undefined) job.onInboxVersion?.(stored.inboxVersion);
}
