import { AsyncConfigurationError } from 'nestjs-async';
import type { DiscoveredProvider, TaskMethod } from 'nestjs-async/extension';
import type { ValueCodec } from 'nestjs-async/internal/codec';
import { undoOf, type ClaimedWorkflow, type DurableMethod } from 'nestjs-async/internal/durable';
import type { History, WorkflowCall, WorkflowEnding } from 'nestjs-async/internal/durable';
import type { WorkflowHost, WorkflowRunner } from 'nestjs-async/internal/durable';
import { STEP_EXECUTOR } from './attempts.js';
import { Body } from './body.js';
import { Steps } from './steps.js';
import { missingUndo, undoableOf } from './unwinding.js';
import { WorkflowRun, type RunParts } from './workflow-run.js';

/** The workflows and steps of one application. */
export class Workflows implements WorkflowRunner {
  readonly #parts: RunParts;
  readonly #methods: TaskMethod[] = [];

  constructor(host: WorkflowHost) {
    const { executors } = host.runtime;
    executors.ensure(STEP_EXECUTOR, { concurrency: Infinity });
    executors.requireEventLoop(STEP_EXECUTOR, 'A step');
    const recoversWorkflow = (step: TaskMethod, error: unknown): boolean =>
      this.#methods.some((method) => method.recoveryFor(error) === step.recoveryFor(error));
    this.#parts = { host, steps: new Steps(host), recoversWorkflow };
  }

  addStep(method: TaskMethod, provider: DiscoveredProvider): void {
    this.#parts.steps.add(method, provider);
  }

  addWorkflow({ target, timeout }: DurableMethod): void {
    if (timeout !== undefined) {
      throw new AsyncConfigurationError(
        `${target.name} has a timeout, which @Workflow does not take. Give its steps one, or ` +
          'race them against currentWorkflow().sleep().',
      );
    }
    this.#methods.push(target);
  }

  codecOf(step: string): ValueCodec | undefined {
    return this.#parts.steps.codecOf(step);
  }

  run(workflow: ClaimedWorkflow): Promise<WorkflowEnding> {
    return new WorkflowRun(this.#parts, workflow).run();
  }

  async check(call: WorkflowCall, history: History): Promise<Error | undefined> {
    const { host, steps } = this.#parts;
    const mismatch =
      !history.state.unwinding && (await new Body(host, steps, call, history).replay());
    if (mismatch) return mismatch;
    const unknown = [...history.requests.values()].find(({ request: { name, hasUndo } }) => {
      const isSettled = history.get(name).outcome?.failure ?? history.get(undoOf(name)).outcome;
      return hasUndo && !isSettled && !undoableOf(steps, history, name);
    });
    return unknown && missingUndo(call.method.target.name, unknown.request.name);
  }
}
