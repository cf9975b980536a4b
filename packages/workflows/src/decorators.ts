import type { Duration } from 'nestjs-async';
import type { DurableOptions } from 'nestjs-async/durable';
import { annotate } from 'nestjs-async/extension';
import { DURABLE, STEP, WORKFLOW } from 'nestjs-async/internal/durable';
import type { DurableMethodDecorator, WorkflowHost } from 'nestjs-async/internal/durable';
import { Workflows } from './workflows.js';

/** A workflow may wait for days, so only its steps have timeouts. */
export type WorkflowOptions = Omit<DurableOptions, 'timeout'>;

export interface StepOptions {
  /** What histories call the step. Default `'Class.method'`; set it before you rename either. */
  name?: string;
  /** For each attempt. Default none. */
  timeout?: Duration;
  /** The method of the same class that takes the step back. It gets the result, then the arguments. */
  undo?: string;
  /** The step is one transaction on the database of the jobs, and so happens exactly once. */
  atomic?: boolean;
}

/** The body gets a promise, so a method that is declared to return a plain value would lie. */
export type StepDecorator = <Method extends (...args: never[]) => PromiseLike<unknown>>(
  prototype: object,
  key: string | symbol,
  descriptor: TypedPropertyDescriptor<Method>,
) => void;

const createRunner = (host: WorkflowHost): Workflows => new Workflows(host);

/**
 * A `@Durable` method that goes on where it was after a crash, a deploy or a long wait. Its body is
 * replayed, so it may await only steps, jobs and the waits of `currentWorkflow()`.
 */
export function Workflow(queueOrOptions?: string | WorkflowOptions): DurableMethodDecorator;
export function Workflow(
  queue: string,
  options: Omit<WorkflowOptions, 'queue'>,
): DurableMethodDecorator;
export function Workflow(
  first: string | WorkflowOptions = {},
  rest: WorkflowOptions = {},
): DurableMethodDecorator {
  const options = typeof first === 'string' ? { ...rest, queue: first } : first;
  return (prototype, key, descriptor) => {
    annotate(WORKFLOW, { createRunner }, prototype, key, descriptor);
    annotate(DURABLE, options, prototype, key, descriptor);
  };
}

/**
 * When a workflow calls this method through an injected reference, its result is stored, and it does
 * not run again on replay. Anywhere else it is a plain call.
 */
export function Step(options: StepOptions = {}): StepDecorator {
  return (prototype, key, descriptor) =>
    annotate(STEP, { createRunner, options }, prototype, key, descriptor);
}
