import { annotate, type Annotation } from 'nestjs-async/extension';
import { parseText } from 'nestjs-async/internal';
import type { Step } from '../step/step.js';

export interface JobDefinition<Params = never> {
  /** Called at every launch. A restart finds each step's progress by its name. */
  steps(params: Params): readonly Step[] | Promise<readonly Step[]>;
}

export const BATCH_JOB: Annotation<string> = {
  name: '@BatchJob',
  module: 'BatchModule.forRoot({ database })',
};

/** Makes a provider a job that `JobLauncher` runs by `name`. */
export function BatchJob(
  name: string,
): (target: abstract new (...args: never[]) => JobDefinition) => void {
  return (target) =>
    annotate(BATCH_JOB, parseText(name, `The name in @BatchJob on ${target.name}`), target);
}
