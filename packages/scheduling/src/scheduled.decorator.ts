import { annotate, type Annotation } from 'nestjs-async/extension';
import type { JobOptions } from './scheduling-options.js';

export interface ScheduledOptions extends JobOptions {
  /** Names the job in configuration, in the lock store and in errors. Default `'Class.method'`. */
  name?: string;
}

export const SCHEDULED: Annotation<ScheduledOptions> = {
  name: '@Scheduled',
  module: 'SchedulingModule.forRoot()',
};

/** Runs a method that takes no arguments on a schedule. Each use of it makes one job. */
export function Scheduled(options: ScheduledOptions = {}): MethodDecorator {
  return (prototype, key, descriptor) => annotate(SCHEDULED, options, prototype, key, descriptor);
}
