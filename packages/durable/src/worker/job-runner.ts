import type { TaskInfo } from 'nestjs-async';
import { EMPTY_CONTEXT, nextTurn, sleep } from 'nestjs-async/internal';
import type { AsyncRuntime, ContextSnapshot } from 'nestjs-async/extension';
import type { DurableMethods, Handler } from '../durable-methods.js';
import { JobCrashedError } from '../errors.js';
import { logger } from '../store/boss.js';
import type { DeadLetterTable } from '../store/dead-letter-table.js';
import type { JobStore } from '../store/job-store.js';
import type { HeldJob, Outcome } from './held-job.js';

/**
 * A job that kills its process takes its neighbours along, and they all come back together. So after
 * this many crashes a job is a suspect, and a process runs one suspect at a time.
 */
const SUSPECT_CRASHES = 2;
const MAX_CRASHES = 4;

const PAUSE_MILLIS = 1_000;
const LONGEST_PAUSE_MILLIS = 30_000;
/** At shutdown, how often the outcome is offered to a database that is down. */
const LAST_TRIES = 3;

/** What is to be stored about a job, once its slot is free. */
type Verdict =
  | { readonly type: 'done' }
  | { readonly type: 'retry' | 'hand-back'; readonly delay: number }
  | { readonly type: 'dead'; readonly error: unknown; readonly call?: RestoredCall };

interface RestoredCall {
  readonly args: unknown[];
  readonly context: ContextSnapshot;
}

/** Takes a claimed job through one attempt, and stores what became of it. */
export class JobRunner {
  attemptsEnded = 0;
  readonly #running = new Set<string>();
  readonly #handBacks = new Set<Promise<unknown>>();
  readonly #unknownNames = new Set<string>();
  #hasSuspect = false;

  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly store: JobStore,
    private readonly deadLetters: DeadLetterTable,
    private readonly methods: DurableMethods,
  ) {}

  async handle(job: HeldJob): Promise<void> {
    const { envelope } = job.claim;
    const handler = this.methods.handlerFor(envelope);
    if (!handler) return this.#keepForAnotherRelease(job);
    if (this.runtime.lifecycle.isShuttingDown) return this.#handBack(job, 0);
    // A job that was taken from this process can come back while its body still runs here.
    if (this.#running.has(envelope.id)) return this.#handBack(job, PAUSE_MILLIS);

    let verdict: Verdict;
    if (job.crashes >= MAX_CRASHES) {
      verdict = { type: 'dead', error: new JobCrashedError(envelope.name, job.crashes) };
    } else if (job.crashes >= SUSPECT_CRASHES && this.#hasSuspect) {
      verdict = { type: 'hand-back', delay: PAUSE_MILLIS };
    } else {
      verdict = await this.#occupySlot(job, handler);
    }
    if (verdict.type === 'hand-back') return this.#handBack(job, verdict.delay);
    if (verdict.type === 'done') await this.#persist(() => this.store.complete(job.claim));
    else if (verdict.type === 'dead') await this.#bury(job, verdict.error, verdict.call);
    else await this.#release(job, { attempt: envelope.attempt + 1, crashes: 0 }, verdict.delay);
    this.attemptsEnded++;
  }

  async #occupySlot(job: HeldJob, handler: Handler): Promise<Verdict> {
    const { id } = job.claim.envelope;
    const isSuspect = job.crashes >= SUSPECT_CRASHES;
    this.#hasSuspect ||= isSuspect;
    this.#running.add(id);
    job.holder.onBusy();
    let call: RestoredCall | undefined;
    try {
      // The other suspects of this batch must be out of reach first.
      if (isSuspect) await nextTurn().then(() => Promise.all(this.#handBacks));
      const { args, context } = handler.method.codec.decode(job.claim.envelope);
      call = { args, context: this.runtime.contexts.deserialize(context) };
      return await this.#attempt(job, handler, call);
    } catch (error) {
      // The job cannot be read.
      return { type: 'dead', error, call };
    } finally {
      if (isSuspect) this.#hasSuspect = false;
      this.#running.delete(id);
      job.holder.onFree();
    }
  }

  async #attempt(
    job: HeldJob,
    { method, provider }: Handler,
    call: RestoredCall,
  ): Promise<Verdict> {
    const { events, retrier } = this.runtime;
    const { target, timeout } = method;
    const { id, attempt } = job.claim.envelope;
    const options = { ...call, name: target.name, details: { id }, attempt, timeout };
    const run = (body: (instance: object) => unknown): Promise<Outcome> =>
      job.run(
        () => (provider.singleton ? body(provider.singleton) : provider.resolve().then(body)),
        options,
      );

    let outcome = await run((instance) => target.call(instance, call.args));
    if (outcome.type === 'failed') {
      const { error, task } = outcome;
      const delay = method.retry.delayAfter(attempt, error);
      if (delay !== undefined) {
        events.publish({ type: 'retrying', task, name: target.name, error, attempt, delay });
        return { type: 'retry', delay: retrier.skipsWaits ? 0 : delay };
      }
      // A task of its own, so that it runs after a timeout too.
      if (target.recoveryFor(error)) {
        outcome = await run((instance) => retrier.recover(target, instance, call.args, error));
      }
    }
    if (outcome.type === 'succeeded') return { type: 'done' };
    if (outcome.type === 'failed') return { type: 'dead', error: outcome.error, call };
    return { type: 'hand-back', delay: this.runtime.lifecycle.isShuttingDown ? 0 : PAUSE_MILLIS };
  }

  #keepForAnotherRelease(job: HeldJob): Promise<void> {
    const { queue, retryCount, envelope } = job.claim;
    if (!this.#unknownNames.has(envelope.name)) {
      this.#unknownNames.add(envelope.name);
      logger.warn(
        `Queue '${queue}' has a job '${envelope.name}' that this release cannot run, and keeps ` +
          'it for one that can. If the method was renamed, give it @Durable({ name }).',
      );
    }
    return this.#handBack(job, Math.min(PAUSE_MILLIS * (retryCount + 1), LONGEST_PAUSE_MILLIS));
  }

  /** Uses up neither an attempt nor a crash. */
  async #handBack(job: HeldJob, delay: number): Promise<void> {
    const { attempt } = job.claim.envelope;
    const written = this.#release(job, { attempt, crashes: job.crashes }, delay);
    this.#handBacks.add(written);
    await written.finally(() => this.#handBacks.delete(written));
  }

  async #release(
    job: HeldJob,
    next: { attempt: number; crashes: number },
    delay: number,
  ): Promise<void> {
    await this.#persist(() => this.store.release(job.claim, next, delay));
    job.holder.onDueIn(delay);
  }

  async #bury(job: HeldJob, error: unknown, call: RestoredCall | undefined): Promise<void> {
    if (!(await this.#persist(() => this.deadLetters.bury(job.claim, error)))) return;
    const { events, errors } = this.runtime;
    const { queue, envelope } = job.claim;
    const { id, name } = envelope;
    const task: TaskInfo = { name, id, executor: job.executor.name, args: call?.args ?? [] };
    events.publish({ type: 'durable.dead-letter', queue, name, id, error });
    errors.report(error, task, call?.context ?? EMPTY_CONTEXT);
  }

  /** Outlasts an outage. If it gives up at shutdown, the claim lapses and the job runs again. */
  async #persist<Result>(write: () => Promise<Result>): Promise<Result> {
    for (let triesLeft = LAST_TRIES; ;) {
      try {
        return await write();
      } catch (error) {
        this.store.health.noteFailure(error);
        if (this.runtime.lifecycle.isShuttingDown && --triesLeft === 0) throw error;
        await sleep(PAUSE_MILLIS);
      }
    }
  }
}
