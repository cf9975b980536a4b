import { types } from 'node:util';
import type { Duration } from 'nestjs-async';
import { JobCancelledError } from 'nestjs-async/durable';
import type { TaskMethod } from 'nestjs-async/extension';
import { currentDiverter, divertCalls, integerFrom, invalidOption } from 'nestjs-async/internal';
import { keepReceipt, nextTurn, parseDuration, parseText } from 'nestjs-async/internal';
import { functionOf, readOptions } from 'nestjs-async/internal';
import { causeChain, messageOf, storedNameOf } from 'nestjs-async/internal/codec';
import type { Payload, ValueCodec } from 'nestjs-async/internal/codec';
import {
  errorFrom,
  methodNameOf,
  START,
  STEP,
  withinACentury,
} from 'nestjs-async/internal/durable';
import type { History, OperationOutcome, WorkflowCall } from 'nestjs-async/internal/durable';
import type { WorkflowDiverter, WorkflowHost } from 'nestjs-async/internal/durable';
import { Answer } from './answer.js';
import { outsideBody, type CurrentWorkflow, type SignalClass } from './current-workflow.js';
import { WorkflowMismatchError, WorkflowUsageError } from './errors.js';
import { differenceOf, termsOf, type Operation, type Wish } from './operations.js';
import { isNamedBy, readRefusal } from './refusals.js';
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
  readonly #counts = new Map<string, number>();
  readonly #changes = new Map<string, boolean>();
  /** The errors that it was given, each with the name of its operation. */
  readonly #errors = new Map<unknown, string>();
  #turn: { asked: Operation[]; changes: string[] } | undefined;
  #turns = 0;
  #isReplaying = false;

  constructor(
    private readonly host: WorkflowHost,
    private readonly steps: Steps,
    private readonly owner: WorkflowCall,
    private readonly history: History,
  ) {
    this.workflow = {
      id: owner.id,
      sleep: (duration) => this.#sleep(duration),
      waitFor: (classes: unknown, options: unknown) => this.#waitFor(classes, options),
      join: (addJobs, options) => this.#join(addJobs, options),
      changed: (name) => this.#changed(name),
    };
  }

  get #name(): string {
    return this.owner.method.target.name;
  }

  /** Whether the body has had another outcome since it asked for this open operation. */
  isOvertaken({ turn }: Operation): boolean {
    return turn < this.#turns;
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

  /** @param name `START`, or an open operation that has its outcome in the history */
  async takeTurn(name: string): Promise<TurnResult> {
    const turn = (this.#turn = { asked: [], changes: [] });
    this.#turns++;
    try {
      if (name === START) this.#start();
      else this.#give(this.open.get(name)!, this.history.get(name).outcome!);
    } catch (error) {
      this.#fail(error);
    }
    await microtasksDone();
    this.#turn = undefined;
    if (!this.end && this.open.size === 0) this.failForStrayAwait();
    return turn;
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
      if (method.has(STEP)) return this.#callStep(method, instance, args);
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
      const label = `${this.#name}: resultOf()`;
      operation.duration = readOptions(options, { timeout: parseWait }, label).timeout;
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

  #give({ name, wish, answer }: Operation, outcome: OperationOutcome): void {
    const { method } = this.owner;
    this.open.delete(name);
    let { codec } = method;
    if (wish.kind === 'step') codec = wish.step.codec;
    if (wish.kind === 'job' || wish.kind === 'child') {
      codec = wish.prepared.method.codec;
      wish.receipt.resolve({ id: this.history.get(name).jobId! });
    }
    if (!outcome.failure) {
      const { value, children } = outcome;
      return answer.resolve(
        value ? this.#readable(name, value, codec).decode(value).result : children,
      );
    }

    let error: unknown;
    if (outcome.failure === 'refused') {
      const own = wish.kind === 'step' ? wish.step.target.errorClasses : [];
      const classes = [...own, ...method.target.errorClasses, ...this.steps.errorClasses];
      error = readRefusal(outcome.thrown!, this.#readable(name, outcome.thrown!, codec), classes);
    } else if (outcome.failure === 'timeout') {
      error = new DOMException(`The job of ${name} has not finished in time.`, 'TimeoutError');
    } else {
      error = outcome.error ? errorFrom(outcome.error) : new JobCancelledError(methodNameOf(name));
    }
    this.#errors.set(error, name);
    answer.reject(error);
  }

  #readable(name: string, payload: Payload, codec: ValueCodec): ValueCodec {
    if (codec.canDecode(payload)) return codec;
    throw new WorkflowUsageError(
      `The outcome of ${name} needs ${payload.classes!.join(', ')}. Add what is missing to ` +
        'DurableModule.forRoot({ classes }).',
    );
  }

  #callStep(method: TaskMethod, instance: object, given: unknown[]): Answer {
    const step = this.steps.of(method);
    const args = step.codec.encode({ args: given });
    const context = this.host.runtime.contexts.capture();
    const wish = { kind: 'step', step, instance, args, context } as const;
    return this.#ask([step.name], wish, termsOf(given, step.codec));
  }

  #callJob(method: TaskMethod, args: unknown[]): Answer {
    const prepared = this.host.prepare(method, args);
    const { name, formerNames = [], codec } = prepared.method;
    const receipt = new Answer<{ id: string }>();
    const wish = { kind: 'job', prepared, receipt } as const;
    const answer = this.#ask([name, ...formerNames], wish, termsOf(args, codec));
    keepReceipt(answer, receipt, args);
    return answer;
  }

  #sleep(duration: Duration | Date): Promise<never> {
    return this.#wait('sleep', (label) =>
      this.#ask(['sleep'], { kind: 'sleep' }, undefined, parseWait(duration, label)),
    );
  }

  #waitFor(given: unknown, options: unknown = {}): Promise<never> {
    return this.#wait('waitFor', (label) => {
      const classes = [given].flat() as SignalClass[];
      const names = classes.map((type) => this.#signalNameOf(type, label));
      if (names.length === 0) throw invalidOption(label, 'at least one class', given);
      const { timeout } = readOptions(options, { timeout: (value: unknown) => value }, label);
      const isEndless = typeof timeout === 'string' && timeout.trim().toLowerCase() === 'never';
      const timeoutLabel = `${label}.timeout, if it is neither 'never' nor a Date,`;
      const duration = isEndless ? undefined : parseWait(timeout, timeoutLabel);
      return this.#ask(['waitFor'], { kind: 'signal', classes }, names.sort(), duration);
    });
  }

  #join(given: unknown, options: unknown = {}): Promise<never> {
    return this.#wait('join', (label) => {
      const addJobs = functionOf<() => unknown>()(given, label);
      const parsers = { tolerate: integerFrom(0, { orInfinity: true }) };
      const { tolerate = 0 } = readOptions(options, parsers, label);
      const context = this.host.runtime.contexts.capture();
      return this.#ask(['join'], { kind: 'join', addJobs, tolerate, context });
    });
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

  /** A base class may be awaited, if a class that extends it is listed. */
  #signalNameOf(type: SignalClass, label: string): string {
    if (typeof type !== 'function') throw invalidOption(label, 'a class', type);
    const typeOf = (stored: WorkflowHost['classes'][number]): { prototype: unknown } =>
      typeof stored === 'object' ? stored.type : stored;
    const listed = this.host.classes.find((stored) => typeOf(stored) === type);
    if (listed) return storedNameOf(listed);
    const isBase = this.host.classes.some((stored) => typeOf(stored).prototype instanceof type);
    if (isBase) return type.name;
    throw new WorkflowUsageError(
      `${this.#name} waits for ${type.name}, which nobody could send. Add it to ` +
        'DurableModule.forRoot({ classes }).',
    );
  }

  /** The handle may have been passed to a step or to a join's callback. */
  #wait(called: string, ask: (label: string) => Answer): Promise<never> {
    if (currentDiverter() !== this) throw outsideBody(`${called}()`);
    return this.#guarded(() =>
      ask(`${this.#name}: ${called}()`),
    ) as Promise<unknown> as Promise<never>;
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

  /** @param names the method's name, and then those that it had before */
  #ask(names: readonly string[], wish: Wish, terms?: string[], duration?: number): Answer {
    const count = (this.#counts.get(names[0]!) ?? 0) + 1;
    this.#counts.set(names[0]!, count);
    const candidates = names.map((each) => `${each}#${count}`);
    const name = candidates.find((each) => this.history.requests.has(each)) ?? candidates[0]!;
    const operation = { name, answer: new Answer(), turn: this.#turns, terms, wish, duration };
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

function parseWait(value: unknown, label: string): number {
  const isDate = types.isDate(value) && !Number.isNaN(value.getTime());
  return withinACentury(
    isDate ? Math.max(value.getTime() - Date.now(), 0) : parseDuration(value, label),
  );
}
