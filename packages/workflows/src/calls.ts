import { types } from 'node:util';
import type { TaskMethod } from 'nestjs-async/extension';
import { functionOf, integerFrom, invalidOption } from 'nestjs-async/internal';
import { parseDuration, readOptions } from 'nestjs-async/internal';
import { storedNameOf, type StoredClass } from 'nestjs-async/internal/codec';
import { withinACentury, type WorkflowHost } from 'nestjs-async/internal/durable';
import { Answer } from './answer.js';
import type { SignalClass } from './current-workflow.js';
import { WorkflowUsageError } from './errors.js';
import { termsOf, type Operation, type Wish } from './operations.js';
import type { Steps } from './steps.js';

/** An operation that has no number yet. */
export interface Call<Wanted extends Wish = Wish> extends Pick<Operation, 'terms' | 'duration'> {
  /** The method's name, and then those that it had before. */
  readonly names: readonly string[];
  readonly wish: Wanted;
}

/** Checks the arguments of each kind of call that a body can make, and says what it asks for. */
export class Calls {
  constructor(
    private readonly host: WorkflowHost,
    private readonly steps: Steps,
    private readonly workflow: string,
  ) {}

  step(method: TaskMethod, instance: object, given: unknown[]): Call {
    const step = this.steps.of(method);
    const args = step.codec.encode({ args: given });
    const context = this.host.runtime.contexts.capture();
    const wish = { kind: 'step', step, instance, args, context } as const;
    return { names: [step.name], wish, terms: termsOf(given, step.codec) };
  }

  job(method: TaskMethod, args: unknown[]): Call<Extract<Wish, { receipt: unknown }>> {
    const prepared = this.host.prepare(method, args);
    const { name, formerNames = [], codec } = prepared.method;
    const wish = { kind: 'job', prepared, receipt: new Answer<{ id: string }>() } as const;
    return { names: [name, ...formerNames], wish, terms: termsOf(args, codec) };
  }

  /** Of `resultOf`. */
  timeoutIn(options: unknown): number | undefined {
    return readOptions(options, { timeout: parseWait }, `${this.workflow}: resultOf()`).timeout;
  }

  sleep(given: unknown): Call {
    const duration = parseWait(given, `${this.workflow}: sleep()`);
    return { names: ['sleep'], wish: { kind: 'sleep' }, duration };
  }

  waitFor(given: unknown, options: unknown = {}): Call {
    const label = `${this.workflow}: waitFor()`;
    const classes = [given].flat() as SignalClass[];
    const terms = classes.map((type) => this.#signalNameOf(type, label)).sort();
    if (terms.length === 0) throw invalidOption(label, 'at least one class', given);
    const { timeout } = readOptions(options, { timeout: (value: unknown) => value }, label);
    if (timeout === undefined) {
      throw new WorkflowUsageError(
        `${label} needs a timeout. Give it { timeout: '3d' }, a Date as the timeout, or { timeout: 'never' }.`,
      );
    }
    const isEndless = typeof timeout === 'string' && timeout.trim().toLowerCase() === 'never';
    const timeoutLabel = `${label}.timeout can be 'never' or a Date. Otherwise it`;
    const duration = isEndless ? undefined : parseWait(timeout, timeoutLabel);
    return { names: ['waitFor'], wish: { kind: 'signal', classes }, terms, duration };
  }

  join(given: unknown, options: unknown = {}): Call {
    const label = `${this.workflow}: join()`;
    const addJobs = functionOf<() => unknown>()(given, label);
    const parsers = { tolerate: integerFrom(0, { orInfinity: true }) };
    const { tolerate = 0 } = readOptions(options, parsers, label);
    const context = this.host.runtime.contexts.capture();
    return { names: ['join'], wish: { kind: 'join', addJobs, tolerate, context } };
  }

  /** A base class may be awaited, if a class that extends it is listed. */
  #signalNameOf(type: SignalClass, label: string): string {
    if (typeof type !== 'function') throw invalidOption(label, 'a class', type);
    const typeOf = (stored: StoredClass): { prototype: unknown } =>
      typeof stored === 'object' ? stored.type : stored;
    const listed = this.host.classes.find((stored) => typeOf(stored) === type);
    if (listed) return storedNameOf(listed);
    const isBase = this.host.classes.some((stored) => typeOf(stored).prototype instanceof type);
    if (isBase) return type.name;
    throw new WorkflowUsageError(
      `${this.workflow} waits for ${type.name}, which nobody could send. Add it to ` +
        'DurableModule.forRoot({ classes }).',
    );
  }
}

function parseWait(value: unknown, label: string): number {
  const isDate = types.isDate(value) && !Number.isNaN(value.getTime());
  return withinACentury(
    isDate ? Math.max(value.getTime() - Date.now(), 0) : parseDuration(value, label),
  );
}
