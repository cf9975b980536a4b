import type { StepRun } from './step-run.js';

/** One part of a job. Make it with `chunkStep` or `actionStep`. */
export interface Step {
  readonly name: string;
  readonly kind: 'chunk' | 'action';
}

export interface RunnableStep extends Step {
  /** Returns once it has committed its completion. A stop throws the reason of `run.signal`. */
  execute(run: StepRun): Promise<void>;
}

export function isStep(value: unknown): value is RunnableStep {
  return typeof (value as Partial<RunnableStep> | null | undefined)?.execute === 'function';
}
