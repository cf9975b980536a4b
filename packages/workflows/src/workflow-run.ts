import { JobCancelledError } from 'nestjs-async/durable';
import type { TaskMethod } from 'nestjs-async/extension';
import { startTimer } from 'nestjs-async/internal';
import { describeError } from 'nestjs-async/internal/codec';
import { START, type ClaimedWorkflow, type History } from 'nestjs-async/internal/durable';
import type { WorkflowEnding, WorkflowHost } from 'nestjs-async/internal/durable';
import type { SuspendReason } from 'nestjs-async/internal/engine';
import { Attempts, type Work } from './attempts.js';
import { Body } from './body.js';
import { Children } from './children.js';
import { JoinFailedError, WorkflowLimitError, WorkflowMismatchError } from './errors.js';
import { WorkflowUsageError } from './errors.js';
import { Interrupted, Journal } from './journal.js';
import { requestOf, type Operation } from './operations.js';
import type { Steps } from './steps.js';
import { Unwinding } from './unwinding.js';
import { Waits } from './waits.js';

const MAX_TURNS = 10_000;
const MAX_BYTES = 10 * 1024 * 1024;

/** During a rolling deploy, a process of the other release may be able to replay the history. */
const UNFIT_MILLIS = 5 * 60_000;
const UNFIT_PAUSE_MILLIS = 15_000;

/** A test replays after each of the first turns, and then ever more rarely, to stay quick. */
const isReplayedAfter = (turns: number): boolean => turns <= 100 || (turns & (turns - 1)) === 0;

const REQUEUE: WorkflowEnding = { type: 'requeue' };

export interface RunParts {
  readonly host: WorkflowHost;
  readonly steps: Steps;
  readonly recoversWorkflow: (step: TaskMethod, error: unknown) => boolean;
}

/**
 * One claim on a workflow. It replays the body, and then repeats three things until the body ends or
 * can only wait: give it the outcomes that there are, store those turns, and start what it asks for.
 */
export class WorkflowRun {
  readonly #journal: Journal;
  readonly #attempts: Attempts;
  readonly #children: Children;
  readonly #waits: Waits;
  /** Asked during this claim and not begun, so they need no undo. */
  readonly #unstarted = new Set<string>();
  #body!: Body;
  #hasNews = false;
  #onNews: (() => void) | undefined;

  constructor(
    private readonly parts: RunParts,
    private readonly workflow: ClaimedWorkflow,
  ) {
    const { host, recoversWorkflow } = parts;
    const journal = (this.#journal = new Journal(host, workflow));
    this.#attempts = new Attempts(host, workflow, journal, recoversWorkflow, this.#wake);
    this.#children = new Children(host, workflow.id, journal);
    this.#waits = new Waits(journal, workflow.method.codec);
  }

  get #history(): History {
    return this.#journal.history;
  }

  async run(): Promise<WorkflowEnding> {
    const { signal, claim } = this.workflow;
    const journal = this.#journal;
    signal.addEventListener('abort', () => (this.#attempts.abort(signal.reason), this.#wake()));
    this.workflow.watchInbox((version) => journal.noteVersion(version) && this.#wake());
    try {
      if (claim.hasHistory) await journal.load();
      const ending = await this.#drive();
      await this.#attempts.finish();
      await journal.save();
      return ending;
    } catch (error) {
      await this.#attempts.finish({ reason: signal.aborted ? signal.reason : error });
      if (error instanceof Interrupted) return REQUEUE;
      throw error;
    }
  }

  async #drive(): Promise<WorkflowEnding> {
    await this.#resumeAfterRetry();
    if (this.#journal.isCancelled || this.#history.state.unwinding) return this.#unwind();
    const mismatch = await this.#replay();
    if (mismatch) return this.#handBack(mismatch);
    this.#noteFit();
    // The first read could not know which groups to ask for.
    if (this.#openGroups().length > 0) this.#journal.isStale = true;
    let ending = this.#history.turns.length === 0 ? await this.#takeTurn(START) : undefined;
    while (!ending) ending = await this.#advance();
    return ending;
  }

  /** One round of the loop. It gives nothing if there is more to do. */
  async #advance(): Promise<WorkflowEnding | undefined> {
    const journal = this.#journal;
    const attempts = this.#attempts;
    this.#hasNews = false;
    if (this.workflow.signal.aborted) throw new Interrupted();
    if (attempts.trouble?.error instanceof Interrupted) throw attempts.trouble.error;
    if (journal.isStale) await journal.read(this.#openGroups());
    if (journal.isCancelled) {
      await attempts.finish({ reason: new JobCancelledError(this.workflow.method.target.name) });
      return this.#unwind();
    }
    const failure = this.#failure();
    if (failure) return { type: 'dead', error: failure.error };
    if (journal.takePromotion()) this.#promote();

    const { end } = this.#body;
    if (end && 'error' in end && !this.#owesJobs()) return this.#afterError(end.error);
    const next = end ? undefined : this.#nextOutcome();
    if (next) return this.#takeTurn(next);
    if (this.#failure()) return undefined;

    this.#noteLosers();
    this.#endBackoffs(journal.age);
    await journal.save();
    if (journal.isStale || this.#hasNews) return undefined;
    const due = this.#toPerform().filter(({ name }) => this.#retryAtOf(name) === 0);
    if (due.length > 0 && this.parts.host.runtime.lifecycle.isShuttingDown) return REQUEUE;
    for (const operation of due) {
      this.#unstarted.delete(operation.name);
      attempts.start(operation.name, this.#workOf(operation));
    }
    if (attempts.isIdle) return this.#rest();
    await this.#news();
    return undefined;
  }

  async #replay(): Promise<WorkflowMismatchError | undefined> {
    this.#body = this.#newBody();
    return this.#body.replay();
  }

  #newBody(): Body {
    const body = new Body(this.parts.host, this.parts.steps, this.workflow, this.#history);
    body.onFault = this.#wake;
    return body;
  }

  /**
   * A race of the application's own promises is hidden from us, so its loser may have taken a signal.
   * If the body does all the same without that signal, it has not been used, and a new wait may have it.
   */
  async #takeBackSignalsFor(asked: readonly Operation[]): Promise<void> {
    for (const name of this.#waits.inTheWayOf(asked)) {
      const body = this.#newBody();
      const mismatch = await body.replay(name);
      if (mismatch || body.end) {
        this.#history.update(name, { isInDoubt: undefined });
      } else {
        this.#history.takeBackSignal(name);
        this.#body = body;
      }
    }
  }

  /** A turn that ends in an error is recorded only if it owes jobs, so mended code can take it anew. */
  async #takeTurn(name: string): Promise<WorkflowEnding | undefined> {
    const journal = this.#journal;
    const history = this.#history;
    const { target } = this.workflow.method;
    if (history.turns.length > MAX_TURNS || history.size > MAX_BYTES) {
      const limit = history.size > MAX_BYTES ? '10 MB of history' : '10,000 steps and waits';
      return { type: 'dead', error: new WorkflowLimitError(target.name, limit) };
    }
    const given = this.#body.open.get(name);
    const mayHaveLost = !!history.get(name).outcome?.signal && this.#body.isOvertaken(given!);
    const { asked, changes } = await this.#body.takeTurn(name);
    const { end, fault } = this.#body;
    if (fault) return { type: 'dead', error: fault };
    if (end && 'error' in end && !this.#owesJobs()) return this.#afterError(end.error);
    if (end && asked.length === 0) return undefined;

    // A deadline needs the store's clock, and a wait the signals that came before it.
    const isWait = ({ duration, wish }: Operation): boolean =>
      duration !== undefined || wish.kind === 'signal';
    if (asked.some(isWait)) await journal.read(this.#openGroups());
    history.addTurn(name, {
      at: Date.now(),
      asked: asked.map((operation) => requestOf(operation, journal.readAt, history.state.round)),
      changes: changes.length > 0 ? changes : undefined,
    });
    for (const operation of asked) this.#unstarted.add(operation.name);
    if (end) return undefined;
    if (mayHaveLost && asked.length + changes.length === 0)
      history.update(name, { isInDoubt: true });
    await this.#takeBackSignalsFor(asked);

    if (!this.workflow.replaysEachTurn || !isReplayedAfter(history.turns.length)) return;
    const mismatch = await this.#replay();
    return mismatch && { type: 'dead', error: mismatch };
  }

  /** The name of the operation whose outcome the body gets next. */
  #nextOutcome(): string | undefined {
    const history = this.#history;
    for (const name of history.undelivered) if (this.#body.open.has(name)) return name;
    const { operation, outcome } = this.#waits.next(this.#awaited()) ?? {};
    if (!operation || !outcome) return undefined;
    const { name, wish } = operation;
    const { children } = outcome;
    if (wish.kind === 'join' && children && children.dead + children.cancelled > wish.tolerate) {
      const error = new JoinFailedError(this.workflow.method.target.name, children, wish.tolerate);
      const now = Date.now();
      const failure = { attempt: 1, startedAt: now, finishedAt: now, error: describeError(error) };
      this.#attempts.giveUp(name, error, { failures: [failure] });
      return undefined;
    }
    history.end(name, outcome);
    return name;
  }

  /** A refusal ends the body for good, so its `@Durable` calls are stored first, awaited or not. */
  #owesJobs(): boolean {
    const { end, open } = this.#body;
    if (!end || !('error' in end) || !this.#body.isRefusal(end.error)) return false;
    return [...open.values()].some(
      ({ name, wish }) => wish.kind === 'job' && !this.#history.get(name).outcome,
    );
  }

  async #afterError(error: unknown): Promise<WorkflowEnding> {
    const history = this.#history;
    if (this.#body.isRefusal(error)) {
      await this.#attempts.finish();
      return this.#unwind({ error });
    }
    // A child that the body could not do without is awaited anew after a retry.
    const source = this.#body.sourceOf(error);
    if (source && history.undelivered.has(source)) {
      const forgotten = { outcome: undefined, order: undefined, at: undefined };
      this.#attempts.giveUp(source, error, forgotten);
    }
    return { type: 'dead', error };
  }

  async #unwind(refusal?: { error: unknown }): Promise<WorkflowEnding> {
    const { host, steps } = this.parts;
    const parts = { host, steps, attempts: this.#attempts, children: this.#children };
    const unwinding = new Unwinding(parts, this.workflow, this.#journal);
    const ending = await unwinding.run(refusal, this.#unstarted);
    if (ending instanceof WorkflowMismatchError) return this.#handBack(ending);
    this.#noteFit();
    return ending;
  }

  /** Only `retry` brings a dead letter back, so what had been given up gets new attempts. */
  async #resumeAfterRetry(): Promise<void> {
    const history = this.#history;
    for (const name of history.where(({ isGivenUp, isLost }) => !!isGivenUp && !isLost)) {
      const isAwaited = !this.#journal.isCancelled && !history.state.unwinding;
      if (isAwaited && history.get(name).isStored) await this.#children.retry(name);
      history.update(name, { isGivenUp: undefined });
    }
  }

  #handBack(error: WorkflowMismatchError): WorkflowEnding {
    const journal = this.#journal;
    const { unfitSince } = this.#history.state;
    const since = unfitSince ?? journal.readAt;
    const isPromoted = unfitSince !== undefined && journal.takePromotion(unfitSince);
    if (isPromoted || journal.readAt - since >= UNFIT_MILLIS) {
      this.#noteFit();
      return { type: 'dead', error };
    }
    this.#history.updateState({ unfitSince: since });
    const until = journal.readAt + UNFIT_PAUSE_MILLIS;
    return { type: 'suspend', suspension: { reason: 'retry', until, seen: journal.seen }, error };
  }

  #noteFit(): void {
    const { unfitSince } = this.#history.state;
    if (unfitSince === undefined) return;
    // A promotion that came meanwhile was for that pause, and must not end a sleep.
    this.#journal.takePromotion(unfitSince);
    this.#history.updateState({ unfitSince: undefined });
  }

  #failure(): { error: unknown } | undefined {
    const { givenUp, trouble } = this.#attempts;
    if (this.#body.fault) return { error: this.#body.fault };
    for (const [name, error] of givenUp) {
      const operation = this.#body.open.get(name);
      if (operation && this.#matters(operation)) return { error };
    }
    return trouble;
  }

  /** Work that the body has not awaited is finished all the same. Work that has lost a race is not. */
  #matters({ wish, answer }: Operation): boolean {
    if (wish.kind === 'job') return true;
    const { end } = this.#body;
    return end ? 'result' in end && !answer.isAwaited : !answer.isLost;
  }

  #awaited(): Operation[] {
    if (this.#body.end) return [];
    const open = [...this.#body.open.values()];
    return open.filter(({ name, answer }) => !answer.isLost && !this.#isLeftEmpty(name));
  }

  /** A signal has come in time for this wait, and a later wait has got it. */
  #isLeftEmpty(name: string): boolean {
    return !!this.#history.get(name).hasGivenWay && this.#untilOf(name) <= this.#journal.readAt;
  }

  /** Those that need an attempt, now or after a backoff. Each gets at least one. */
  #toPerform(): Operation[] {
    const hasThrown = 'error' in (this.#body.end ?? {});
    return [...this.#body.open.values()].filter((operation) => {
      const { name, wish } = operation;
      if (wish.kind === 'sleep' || wish.kind === 'signal' || this.#attempts.isRunning(name)) {
        return false;
      }
      const { outcome, isStored, attempts, retryAt } = this.#history.get(name);
      const isNew = attempts === undefined && retryAt === undefined;
      return !outcome && !isStored && ((isNew && !hasThrown) || this.#matters(operation));
    });
  }

  #openGroups(): string[] {
    const names = [...this.#body.open.keys()].filter((name) => this.#history.get(name).isStored);
    return names.map((name) => this.#children.groupOf(name));
  }

  /** For `jobs.steps`. A running step's entry is left alone, since it may be committing its own. */
  #noteLosers(): void {
    for (const { name, answer } of this.#body.open.values()) {
      const { isLost } = answer;
      if (isLost === !!this.#history.get(name).isLost || this.#attempts.isRunning(name)) continue;
      this.#history.update(name, { isLost: isLost || undefined });
    }
  }

  /** That is a write, so a worker that has lost the job meanwhile makes no further attempt. */
  #endBackoffs(age: number): boolean {
    const ended = this.#toPerform().filter(({ name }) => {
      const retryAt = this.#retryAtOf(name);
      return retryAt > 0 && retryAt <= age;
    });
    for (const { name } of ended) this.#history.update(name, { retryAt: undefined });
    return ended.length > 0;
  }

  /** Ends the backoffs if there are any, and otherwise the next sleep. */
  #promote(): void {
    const history = this.#history;
    if (this.#endBackoffs(Infinity)) return;
    const [sleep] = this.#awaited()
      .filter(({ name, wish }) => wish.kind === 'sleep' && !history.get(name).outcome)
      .sort((left, right) => this.#untilOf(left.name) - this.#untilOf(right.name));
    if (sleep) history.end(sleep.name, {});
  }

  /** Nothing is running, and nothing can be started. */
  #rest(): WorkflowEnding | undefined {
    const { end } = this.#body;
    const isRetrying = this.#toPerform().length > 0;
    if (end && 'result' in end && !isRetrying) return { type: 'completed', result: end.result };
    const kinds = this.#awaited().map(({ wish }) => wish.kind);
    if (!isRetrying && kinds.length === 0) return this.#stuck();

    let reason: SuspendReason = kinds.includes('signal') ? 'signal' : 'sleep';
    if (kinds.includes('child') || kinds.includes('join')) reason = 'children';
    if (isRetrying) reason = 'retry';
    const deadline = this.#nextDeadline();
    const until = deadline < Infinity ? deadline : undefined;
    return { type: 'suspend', suspension: { reason, until, seen: this.#journal.seen } };
  }

  /** The body waits for something that cannot come. */
  #stuck(): WorkflowEnding | undefined {
    const name = [...this.#body.open.keys()].find((each) => this.#isLeftEmpty(each));
    if (!name) return void this.#body.failForStrayAwait();
    const error = new WorkflowUsageError(
      `${this.workflow.method.target.name} still needs ${name}, whose signal has gone to a later ` +
        'wait for the same class. Give each branch a signal class of its own.',
    );
    return { type: 'dead', error };
  }

  /** Resolves when an attempt has ended, the inbox has changed, or a deadline has come. */
  async #news(): Promise<void> {
    const journal = this.#journal;
    const left = this.#nextDeadline() - journal.age;
    const onTime = (): void => ((journal.isStale = true), this.#wake());
    const timer = left < Infinity ? startTimer(Math.max(Math.ceil(left), 1), onTime) : undefined;
    if (!this.#hasNews) await new Promise<void>((resolve) => (this.#onNews = resolve));
    timer?.cancel();
  }

  readonly #wake = (): void => {
    this.#hasNews = true;
    this.#onNews?.();
  };

  #nextDeadline(): number {
    const waits = this.#awaited().filter(({ name, wish }) =>
      wish.kind === 'child' ? this.#history.get(name).isStored : true,
    );
    return [
      ...this.#toPerform().map(({ name }) => this.#retryAtOf(name)),
      ...waits.map(({ name }) => this.#untilOf(name)),
    ].reduce((first, each) => Math.min(first, each), Infinity);
  }

  #retryAtOf(name: string): number {
    return this.#history.get(name).retryAt ?? 0;
  }

  #untilOf(name: string): number {
    return this.#history.requests.get(name)!.request.until ?? Infinity;
  }

  #workOf({ name, wish }: Operation): Work {
    const { method } = this.workflow;
    const id = `${this.workflow.id}:${this.#children.groupOf(name)}`;
    if (wish.kind === 'step') {
      const { step, instance, context } = wish;
      const { target, codec, timeout, atomic } = step;
      // A copy, because a change to the body's own objects would not be there on replay.
      const args = codec.decode(wish.args).args as unknown[];
      return {
        name: target.name,
        id,
        args,
        context,
        codec,
        timeout,
        isAtomic: atomic,
        call: { method: target, instance },
        run: () => target.call(instance, args),
        keep: (result) => ({
          outcome: { value: result === undefined ? undefined : codec.encode({ result }) },
        }),
      };
    }
    if (wish.kind === 'join') {
      return {
        name: `${method.target.name} join`,
        id,
        args: [],
        context: wish.context,
        codec: method.codec,
        storesJobs: true,
        run: () => this.#children.fill(name, wish.addJobs),
        keep: () => ({ isStored: true }),
      };
    }
    const { kind, prepared } = wish as Extract<typeof wish, { prepared: unknown }>;
    return {
      name: `${method.target.name} call`,
      id,
      args: [],
      storesJobs: true,
      run: () => this.#children.store(name, prepared, kind === 'child'),
      keep: (jobId) => ({
        jobId: jobId as string,
        ...(kind === 'child' ? { isStored: true } : { outcome: {} }),
      }),
    };
  }
}
