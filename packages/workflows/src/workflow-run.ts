import { JobCancelledError } from 'nestjs-async/durable';
import type { TaskMethod } from 'nestjs-async/extension';
import { startTimer } from 'nestjs-async/internal';
import { describeError, errorClassName } from 'nestjs-async/internal/codec';
import { START, type ClaimedWorkflow, type History } from 'nestjs-async/internal/durable';
import type { WorkflowEnding, WorkflowHost } from 'nestjs-async/internal/durable';
import { Attempts } from './attempts.js';
import { Body } from './body.js';
import { Children } from './children.js';
import { Doubts } from './doubts.js';
import { JoinFailedError, WorkflowLimitError, WorkflowMismatchError } from './errors.js';
import { WorkflowUsageError } from './errors.js';
import { passSignalsOn } from './follow-up.js';
import { Interrupted, Journal } from './journal.js';
import { OpenOperations } from './open-operations.js';
import { requestOf, type Operation } from './operations.js';
import type { Steps } from './steps.js';
import { handBack, noteFit } from './unfit.js';
import { stepsToUndoIn, Unwinding } from './unwinding.js';
import { Waits, type EndedWait } from './waits.js';
import { workOf } from './work.js';

const MAX_TURNS = 10_000;
const MAX_BYTES = 10 * 1024 * 1024;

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
  readonly #doubts: Doubts;
  readonly #open: OpenOperations;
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
    this.#children = new Children(host, workflow, journal);
    this.#waits = new Waits(journal, workflow.method.codec);
    const body = (): Body => this.#body;
    this.#doubts = new Doubts(journal, this.#waits, body, () => this.#newBody());
    this.#open = new OpenOperations(journal, this.#attempts, body);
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
      let ending = await this.#drive();
      if (ending.type === 'dead' && (await this.#isCancelledMeanwhile()))
        ending = await this.#cancel();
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
    if (mismatch) return handBack(this.#journal, mismatch);
    noteFit(this.#journal);
    let ending = this.#history.turns.length === 0 ? await this.#takeTurn(START) : undefined;
    while (!ending) ending = await this.#advance();
    return ending;
  }

  /** One round of the loop. It gives nothing if there is more to do. */
  async #advance(): Promise<WorkflowEnding | undefined> {
    const journal = this.#journal;
    const attempts = this.#attempts;
    const open = this.#open;
    this.#hasNews = false;
    if (this.workflow.signal.aborted) throw new Interrupted();
    if (attempts.trouble?.error instanceof Interrupted) throw attempts.trouble.error;
    if (journal.isStale) await journal.read(open.groups);
    if (journal.isCancelled) return this.#cancel();
    const failure = this.#failure();
    if (failure) return { type: 'dead', error: failure.error };
    if (journal.takePromotion()) open.promote();

    const { end } = this.#body;
    if (end && 'error' in end && !this.#owesJobs()) return this.#afterError(end.error);
    if (!end) {
      const next = this.#nextUndelivered();
      if (next) return this.#takeTurn(next);
      if (open.needsRead) return void (await journal.read(open.groups));
      const ended = this.#waits.next(open.awaited);
      // A trial costs a replay, so a body that has steps to start is left to them.
      const isAtAWait = journal.signals.length > 0 && (ended || open.due.length === 0);
      if (isAtAWait && this.#goOnWith(await this.#doubts.tryOtherWaits())) return undefined;
      if (ended) return this.#endWait(ended);
    }

    open.noteLosers();
    open.endBackoffs(journal.age);
    await journal.save();
    if (this.#hasNews) return undefined;
    const { due } = open;
    if (due.length > 0 && this.parts.host.runtime.lifecycle.isShuttingDown) return REQUEUE;
    for (const operation of due) {
      this.#unstarted.delete(operation.name);
      attempts.start(
        operation.name,
        workOf(this.parts.host, operation, this.workflow, this.#children),
      );
    }
    if (attempts.isIdle) return this.#rest();
    await this.#news(open.nextDeadline);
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

  /** A timer or I/O of a dropped body can no longer make a dead letter, and it would wait unnoticed. */
  #reportLateFault(): void {
    const { id, method, readArgs } = this.workflow;
    const body = this.#body;
    body.onFault = () => {
      body.onFault = undefined;
      const task = { id, name: method.target.name, args: readArgs(), executor: undefined };
      this.parts.host.runtime.errors.report(body.fault, task);
    };
  }

  /** @returns whether there is such a body */
  #goOnWith(body: Body | undefined): boolean {
    if (body) this.#body = body;
    return body !== undefined;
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
    const turn = await this.#body.takeTurn(name);
    const { asked, changes } = turn;
    const { end, fault } = this.#body;
    if (fault) return { type: 'dead', error: fault };
    const swallowed = end && (await this.#doubts.findSwallowed(name));
    if (swallowed) {
      const { holder, wait } = swallowed;
      return this.#misused(`has never used the signal of ${holder}, which ${wait} went without`);
    }
    if (end && 'error' in end && !this.#owesJobs()) return this.#afterError(end.error);
    if (end && asked.length === 0) return undefined;

    // A deadline needs the store's clock, and a wait the signals that came before it.
    const isWait = ({ duration, wish }: Operation): boolean =>
      duration !== undefined || wish.kind === 'signal';
    if (asked.some(isWait)) await journal.read(this.#open.groups);
    history.addTurn(name, {
      at: Date.now(),
      asked: asked.map((operation) => requestOf(operation, journal.readAt, history.state.round)),
      changes: changes.length > 0 ? changes : undefined,
    });
    for (const operation of asked) this.#unstarted.add(operation.name);
    if (end) return undefined;
    this.#goOnWith(await this.#doubts.afterTurn(name, turn));

    if (!this.workflow.replaysEachTurn || !isReplayedAfter(history.turns.length)) return;
    const mismatch = await this.#replay();
    return mismatch && { type: 'dead', error: mismatch };
  }

  /** The name of the operation whose outcome the body gets next. */
  #nextUndelivered(): string | undefined {
    for (const name of this.#history.undelivered) if (this.#body.open.has(name)) return name;
    return undefined;
  }

  /** It leaves the turn to the next round. */
  #endWait({ operation: { name, wish }, outcome }: EndedWait): undefined {
    const { children } = outcome;
    if (wish.kind === 'join' && children && children.dead + children.cancelled > wish.tolerate) {
      const error = new JoinFailedError(this.workflow.method.target.name, children, wish.tolerate);
      const now = Date.now();
      const failure = { attempt: 1, startedAt: now, finishedAt: now, error: describeError(error) };
      this.#attempts.giveUp(name, error, { failures: [failure], isLost: undefined });
    } else {
      this.#history.end(name, outcome);
    }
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
      const forgotten = { outcome: undefined, order: undefined, at: undefined, isLost: undefined };
      this.#attempts.giveUp(source, error, forgotten);
    }
    if (!source) this.#explainBug(error);
    return { type: 'dead', error };
  }

  /** In the log, because the error itself must reach `resultOf` as the body has thrown it. */
  #explainBug(error: unknown): void {
    const { target } = this.workflow.method;
    if (stepsToUndoIn(this.#history).length === 0 && !target.recoveryFor(error)) return;
    this.parts.host.warn(
      target.name,
      `${target.name} has thrown ${errorClassName(error)}, which counts as a bug, so it is a dead letter ` +
        'and no undo or @Recover has run. To refuse, throw a class of your own that the workflow ' +
        'names in @Recover(…) or noRetryFor. To run the undos of this one, call jobs.cancel(id).',
    );
  }

  /** A workflow that is about to die waits for its running steps, and a cancel counts until then. */
  async #isCancelledMeanwhile(): Promise<boolean> {
    const journal = this.#journal;
    if (this.#history.state.unwinding) return false;
    for (;;) {
      this.#hasNews = false;
      const { isIdle } = this.#attempts;
      await journal.read([]);
      if (journal.isCancelled || isIdle) return journal.isCancelled;
      await this.#news(Infinity);
    }
  }

  async #cancel(): Promise<WorkflowEnding> {
    const reason = new JobCancelledError(this.workflow.method.target.name);
    await this.#attempts.finish({ reason });
    return this.#unwind();
  }

  async #unwind(refusal?: { error: unknown }): Promise<WorkflowEnding> {
    const { host, steps } = this.parts;
    const parts = { host, steps, attempts: this.#attempts, children: this.#children };
    const unwinding = new Unwinding(parts, this.workflow, this.#journal);
    const ending = await unwinding.run(refusal, this.#unstarted);
    if (ending instanceof WorkflowMismatchError) return handBack(this.#journal, ending);
    noteFit(this.#journal);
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

  #failure(): { error: unknown } | undefined {
    const { givenUp, trouble } = this.#attempts;
    if (this.#body.fault) return { error: this.#body.fault };
    for (const [name, error] of givenUp) {
      const operation = this.#body.open.get(name);
      if (operation && this.#open.matters(operation)) return { error };
    }
    return trouble;
  }

  /** Nothing is running, and nothing can be started. */
  async #rest(): Promise<WorkflowEnding | undefined> {
    const { suspension, leftEmpty } = this.#open;
    if (suspension) {
      this.#reportLateFault();
      return { type: 'suspend', suspension };
    }
    const { end } = this.#body;
    if (end && 'result' in end) {
      await passSignalsOn(this.parts.host, this.workflow, this.#journal, this.#doubts);
      return { type: 'completed', result: end.result };
    }

    // The body waits for something that cannot come.
    if (!leftEmpty[0]) return void this.#body.failForStrayAwait();
    if (this.#goOnWith(await this.#doubts.giveBackTo(leftEmpty))) return undefined;
    return this.#misused(
      `still needs ${leftEmpty[0].name}, whose signal has gone to a later wait for the same class`,
    );
  }

  #misused(problem: string): WorkflowEnding {
    const { name } = this.workflow.method.target;
    const cure =
      'Give each branch a signal class of its own. No undo has run for this workflow: ' +
      'jobs.cancel(id) runs them, and jobs.retry(id, { from }) repeats it from a step.';
    return { type: 'dead', error: new WorkflowUsageError(`${name} ${problem}. ${cure}`) };
  }

  /** Resolves when an attempt has ended, the inbox has changed, or the deadline has come. */
  async #news(deadline: number): Promise<void> {
    const left = deadline - this.#journal.age;
    const timer =
      left < Infinity ? startTimer(Math.max(Math.ceil(left), 1), this.#wake) : undefined;
    if (!this.#hasNews) await new Promise<void>((resolve) => (this.#onNews = resolve));
    timer?.cancel();
  }

  readonly #wake = (): void => {
    this.#hasNews = true;
    this.#onNews?.();
  };
}
