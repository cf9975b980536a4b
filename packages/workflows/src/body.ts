import type { TaskMethod } from 'nestjs-async/extension';
import { currentDiverter, divertCalls, keepReceipt } from 'nestjs-async/internal';
import { nextTurn, parseText } from 'nestjs-async/internal';
import { causeChain, messageOf } from 'nestjs-async/internal/codec';
import { START, STEP } from 'nestjs-async/internal/durable';
import type { History, OperationOutcome, WorkflowCall } from 'nestjs-async/internal/durable';
import type { WorkflowDiverter, WorkflowHost } from 'nestjs-async/internal/durable';
import { Answer } from './answer.js';
import { Calls, type Call } from './calls.js';
import { outsideBody, type CurrentWorkflow } from './current-workflow.js';
import { WorkflowMismatchError, WorkflowUsageError } from './errors.js';
import { differenceOf, type Operation } from './operations.js';
import { readOutcome } from './outcomes.js';
import { isNamedBy } from './refusals.js';
import type { Steps } from './steps.js';

/** What the body has done in one turn. */
export interface TurnResult {
  readonly asked: readonly Operation[];
  readonly changes: readonly string[];
}

/** A long replay lets the event loop turn this often. */
const TURNS_IN_A_ROW = 200;

// Taken now, because fake timers replace it.
const nextTick = process.nextTick.bind(process);

/** Resolves when no microtask is left. No timer and no I/O can come before that. */
const microtasksDone = (): Promise<void> =>
  new Promise((resolve) => void Promise.resolve().then(() => nextTick(resolve)));

/**
 * One run of a workflow's method, in turns. A turn gives it one outcome, lets its microtasks run
 * out, and notes what it asks for. So the same outcomes in the same order lead to the same place,
 * whatever it does with `Promise.all` and `Promise.race`. Nothing here has an effect.
 */
export class Body implements WorkflowDiverter {
  /** In the order in which they were asked. */
  readonly open = new Map<string, Operation>();
  readonly workflow: CurrentWorkflow;
  end: { readonly result: unknown } | { readonly error: unknown } | undefined;
  /** It has broken a rule. The body is not told, so that no `catch` can hide it. */
  fault: Error | undefined;
  /** Called for a fault that comes between turns. */
  onFault: (() => void) | undefined;
  readonly #calls: Calls;
  readonly #counts = new Map<string, number>();
  readonly #changes = new Map<string, boolean>();
  /** The errors that it was given, each with the name of its operation. */
  readonly #errors = new Map<unknown, string>();
  /** Of its waits for signals, also of those that have ended. */
  readonly #waits = new Map<string, Answer>();
  #turn: { asked: Operation[]; changes: string[] } | undefined;
  #turns = 0;
  #stretch = 0;
  #isReplaying = false;

  constructor(
    host: WorkflowHost,
    private readonly steps: Steps,
    private readonly owner: WorkflowCall,
    private readonly history: History,
  ) {
    const calls = (this.#calls = new Calls(host, steps, this.#name));
    this.workflow = {
      id: owner.id,
      sleep: (duration) => this.#wait('sleep', () => calls.sleep(duration)),
      waitFor: (classes: unknown, options: unknown) =>
        this.#wait('waitFor', () => calls.waitFor(classes, options)),
      join: (addJobs, options) => this.#wait('join', () => calls.join(addJobs, options)),
      changed: (name) => this.#changed(name),
    };
  }

  get #name(): string {
    return this.owner.method.target.name;
  }

  /**
   * Repeats the recorded turns. It gives the error if the code does something else in one.
   *
   * @param without an operation whose outcome is withheld
   */
  async replay(without?: string): Promise<WorkflowMismatchError | undefined> {
    this.#isReplaying = true;
    for (const name of this.history.turns) {
      if (name === without) continue;
      if (this.#turns % TURNS_IN_A_ROW === TURNS_IN_A_ROW - 1) await nextTurn();
      const { asked } = await this.takeTurn(name);
      const difference = differenceOf(this.history.get(name).turn!.asked, asked);
      const isCutShort = this.end && name !== this.history.turns.at(-1);
      const cause = this.fault ?? (this.end && 'error' in this.end ? this.end.error : undefined);
      if (!difference && !isCutShort && !this.fault) continue;
      const place = name === START ? 'at its start' : `after ${name}`;
      const problem = difference ?? 'the code ends, but the history goes on';
      const told = cause === undefined ? problem : `${problem} (${messageOf(cause)})`;
      return new WorkflowMismatchError(this.#name, `${place}, ${told}`, { cause });
    }
    this.#isReplaying = false;
    return undefined;
  }

  /**
   * @param name `START`, or an open operation
   * @param outcome to try one that is not in the history
   */
  async takeTurn(name: string, outcome = this.history.get(name).outcome): Promise<TurnResult> {
    const turn = (this.#turn = { asked: [], changes: [] });
    this.#turns++;
    try {
      if (name === START) this.#start();
      else this.#give(this.open.get(name)!, outcome!);
    } catch (error) {
      this.#fail(error);
    }
    await microtasksDone();
    this.#turn = undefined;
    if (!this.end && this.open.size === 0) this.failForStrayAwait();
    return turn;
  }

  /** Whether it needs both of these waits for signals or neither, as in one `Promise.all`. */
  areTogether(left: string, right: string): boolean {
    return this.#waits.get(left)!.isBeside(this.#waits.get(right)!);
  }

  /** The operation that has given the body this error, or a cause of it. */
  sourceOf(error: unknown): string | undefined {
    return causeChain(error)
      .map((link) => this.#errors.get(link))
      .find((name) => name !== undefined);
  }

  /** Whether an error that has left the body is an answer, and no bug. */
  isRefusal(error: unknown): boolean {
    if (isNamedBy(this.owner.method.target, error)) return true;
    const source = this.sourceOf(error);
    if (source) return this.history.get(source).outcome?.failure === 'refused';
    const { name, errors } = Object(error) as Partial<AggregateError>;
    // From `Promise.any`.
    return name === 'AggregateError' && !!errors?.length && errors.every((e) => this.isRefusal(e));
  }

  failForStrayAwait(): void {
    this.#failForUsage(
      'awaits something that is not a step, a job or a wait, so it could not be replayed. Move ' +
        'that I/O or timer into a @Step method, and call it through an injected reference or proxyOf(this).',
    );
  }

  call(method: TaskMethod, instance: object, args: unknown[]): Promise<unknown> {
    return this.#guarded(() => {
      if (method.has(STEP)) return this.#ask(this.#calls.step(method, instance, args));
      if (method.storesCalls) return this.#callJob(method, args);
      throw new WorkflowUsageError(
        `${this.#name} calls ${method.name}, which has ${method.dispatchedBy ?? '@Retryable'} and ` +
          'would run again on each replay. Add @Step() to that method.',
      );
    });
  }

  resultOf(call: unknown, options: unknown = {}): Promise<unknown> {
    return this.#guarded(() => {
      const operation = this.#turn!.asked.findLast(({ answer }) => answer === call);
      if (operation?.wish.kind !== 'job' && operation?.wish.kind !== 'child') {
        throw new WorkflowUsageError(
          `In ${this.#name}, resultOf() needs the @Durable call itself, with no await between the ` +
            'two: resultOf(this.exports.run(id)).',
        );
      }
      operation.duration = this.#calls.timeoutIn(options);
      operation.wish = { ...operation.wish, kind: 'child' };
      return operation.answer;
    });
  }

  #start(): void {
    const { method, instance, readArgs } = this.owner;
    const end = (ending: Body['end']): void => {
      if (this.#turn) this.end = ending;
      else this.failForStrayAwait();
    };
    const run = async (): Promise<unknown> => await method.target.call(instance, readArgs());
    divertCalls(this, run).then(
      (result) => end({ result }),
      (error: unknown) => end({ error }),
    );
  }

  #give(operation: Operation, outcome: OperationOutcome): void {
    const { name, wish, answer } = operation;
    this.open.delete(name);
    if ('receipt' in wish) wish.receipt.resolve({ id: this.history.get(name).jobId! });
    const given = readOutcome(operation, outcome, this.owner.method, this.steps);
    if ('result' in given) return answer.resolve(given.result);
    this.#errors.set(given.error, name);
    answer.reject(given.error);
  }

  #callJob(method: TaskMethod, args: unknown[]): Answer {
    const call = this.#calls.job(method, args);
    const answer = this.#ask(call);
    keepReceipt(answer, call.wish.receipt, args);
    return answer;
  }

  /** The first answer holds for the whole run, also in later rounds of a loop. */
  #changed(given: string): boolean {
    if (currentDiverter() !== this) throw outsideBody('changed()');
    const name = parseText(given, `${this.#name}: changed()`);
    let isChanged = this.#changes.get(name);
    if (isChanged === undefined) {
      isChanged = !this.#isReplaying || this.history.changes.has(name);
      this.#changes.set(name, isChanged);
      if (isChanged) this.#turn?.changes.push(name);
    }
    return isChanged;
  }

  /** The handle may have been passed to a step or to a join's callback. */
  #wait(called: string, read: () => Call): Promise<never> {
    if (currentDiverter() !== this) throw outsideBody(`${called}()`);
    return this.#guarded(() => this.#ask(read())) as Promise<unknown> as Promise<never>;
  }

  /** A request that breaks a rule gets a promise that never settles. */
  #guarded(ask: () => Answer): Answer {
    try {
      if (!this.#turn) this.failForStrayAwait();
      if (!this.fault) return ask();
    } catch (error) {
      this.#fail(error);
    }
    return new Answer();
  }

  #ask({ names, wish, terms, duration }: Call): Answer {
    const count = (this.#counts.get(names[0]!) ?? 0) + 1;
    this.#counts.set(names[0]!, count);
    const candidates = names.map((each) => `${each}#${count}`);
    const name = candidates.find((each) => this.history.requests.has(each)) ?? candidates[0]!;
    const operation = { name, answer: new Answer(), stretch: this.#stretch, terms, wish, duration };
    if (wish.kind === 'signal') {
      this.#waits.set(name, operation.answer);
      // This runs before the code that follows an `await` of the wait, or of a race with it.
      void Promise.resolve().then(() => this.#stretch++);
    }
    this.open.set(name, operation);
    this.#turn!.asked.push(operation);
    return operation.answer;
  }

  #failForUsage(problem: string): void {
    this.#fail(new WorkflowUsageError(`${this.#name} ${problem}`));
  }

  #fail(error: unknown): void {
    this.fault ??= error as Error;
    this.onFault?.();
  }
}
