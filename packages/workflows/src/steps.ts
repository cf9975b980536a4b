import { AsyncConfigurationError, type ErrorClass } from 'nestjs-async';
import type { DiscoveredProvider, TaskMethod } from 'nestjs-async/extension';
import { HandlerRegistry, parseFlag, parsePositiveDuration } from 'nestjs-async/internal';
import { parseText, readOptions, refuseMinifiedName } from 'nestjs-async/internal';
import type { ValueCodec } from 'nestjs-async/internal/codec';
import { parseLabel, STEP, type WorkflowHost } from 'nestjs-async/internal/durable';

/** A method with its `@Step` read and checked. */
export interface StepMethod {
  readonly target: TaskMethod;
  /** What histories call it. */
  readonly name: string;
  readonly timeout?: number;
  readonly undo?: string;
  readonly atomic?: boolean;
  readonly codec: ValueCodec;
}

export interface UndoableStep {
  readonly step: StepMethod;
  readonly provider: DiscoveredProvider;
}

const parsers = {
  name: parseLabel,
  timeout: parsePositiveDuration,
  undo: parseText,
  atomic: parseFlag,
};

/** The application's `@Step` methods, by their call and by their stored name. */
export class Steps {
  /** Those that the decorators of any step name. */
  readonly errorClasses = new Set<ErrorClass>();
  readonly #methods = new WeakMap<TaskMethod, StepMethod>();
  readonly #codecs = new Map<string, ValueCodec>();
  /** A step runs on the instance that the body has called. An undo has only the name to go by. */
  readonly #undoable = new HandlerRegistry<UndoableStep>(
    'step with an undo',
    'Give one of them another name with @Step({ name }).',
  );

  constructor(private readonly host: WorkflowHost) {}

  of(target: TaskMethod): StepMethod {
    let step = this.#methods.get(target);
    if (!step) this.#methods.set(target, (step = this.#read(target)));
    return step;
  }

  add(target: TaskMethod, provider: DiscoveredProvider): void {
    const step = this.of(target);
    for (const type of target.errorClasses) this.errorClasses.add(type);
    this.#codecs.set(step.name, step.codec);
    if (step.undo) this.#undoable.add(step.name, { step, provider }, target.name);
  }

  codecOf(name: string): ValueCodec | undefined {
    return this.#codecs.get(name);
  }

  undoable(name: string): UndoableStep | undefined {
    return this.#undoable.find(name);
  }

  #read(target: TaskMethod): StepMethod {
    const { engine, runtime, codecs } = this.host;
    const refuse = (problem: string): never => {
      throw new AsyncConfigurationError(`${target.name} ${problem}`);
    };
    const marks = target.annotations(STEP);
    if (marks.length > 1) refuse('has @Step and @Step. Keep one.');
    if (target.storesCalls) {
      refuse('has @Step, and is a job too. Remove @Step: a body can await a job with resultOf().');
    }
    const options = readOptions(marks[0]!.options, parsers, `${target.name}: @Step`);
    const { name = target.name, undo, atomic } = options;
    const origin = { type: target.type, isPinned: !!options.name, pinWith: '@Step({ name })' };
    refuseMinifiedName('step', name, origin);
    const prototype = target.type.prototype as Record<string, unknown>;
    if (undo && (typeof prototype[undo] !== 'function' || undo === target.key)) {
      refuse(`has undo: '${undo}', but ${target.type.name} has no such other method. Name one.`);
    }
    if (atomic && !engine.workflows.checkpointIn) {
      refuse(
        'is atomic, which needs the jobs in the database of its transaction. Give DurableModule ' +
          'that PostgreSQL database, or remove atomic and make the step safe to repeat.',
      );
    }
    if (atomic && target.executor && runtime.executors.find(target.executor)?.hasBackend) {
      refuse('is atomic, so it cannot run on a threadPool(). Move the heavy part to another step.');
    }
    return { ...options, target, name, codec: codecs.forMethod(target) };
  }
}
