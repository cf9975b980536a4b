import { currentTask, type Duration, type Numeric } from 'nestjs-async';
import { currentDiverter } from 'nestjs-async/internal';
import type { ChildCounts } from 'nestjs-async/internal/engine';
import { WorkflowUsageError } from './errors.js';

/** It must be in `DurableModule.forRoot({ classes })`. */
export type SignalClass<Signal extends object = object> = abstract new (...args: never[]) => Signal;

export interface WaitOptions {
  /** It has no default, so that no workflow waits for ever by mistake. */
  timeout: Duration | Date;
}

export interface JoinOptions {
  /** How many children may be dead or cancelled. Default 0. */
  tolerate?: Numeric;
}

type SignalOf<Classes> = Classes extends readonly SignalClass[]
  ? InstanceType<Classes[number]>
  : Classes extends SignalClass<infer Signal>
    ? Signal
    : never;

/** The workflow whose body is running. While it waits it holds no slot and no memory. */
export interface CurrentWorkflow {
  /** Of its job. */
  readonly id: string;
  sleep(duration: Duration | Date): Promise<void>;
  /** The oldest signal of these classes that no other wait has taken. */
  waitFor<const Classes extends SignalClass | readonly SignalClass[]>(
    classes: Classes,
    options: { timeout: 'never' },
  ): Promise<SignalOf<Classes>>;
  /** Gives `undefined` at the timeout. */
  waitFor<const Classes extends SignalClass | readonly SignalClass[]>(
    classes: Classes,
    options: WaitOptions,
  ): Promise<SignalOf<Classes> | undefined>;
  /** Runs `addJobs` as a step, and waits until the jobs of its `@Durable` calls have ended. */
  join(addJobs: () => unknown, options?: JoinOptions): Promise<ChildCounts>;
  /** True, unless this workflow had passed this place before the code had the call. */
  changed(name: string): boolean;
}

/** For use in the body of a `@Workflow` method. It throws anywhere else. */
export function currentWorkflow(): CurrentWorkflow {
  const workflow = (currentDiverter() as { workflow?: CurrentWorkflow } | undefined)?.workflow;
  if (workflow) return workflow;
  throw outsideBody('currentWorkflow()');
}

export function outsideBody(called: string): WorkflowUsageError {
  const task = currentTask();
  if (task?.name === 'runAsJob') {
    return new WorkflowUsageError(
      `${called} was called in runAsJob(), which cannot run a workflow. Start an application, call ` +
        'the @Workflow method through an injected reference, and await runDurableJobs(app).',
    );
  }
  return new WorkflowUsageError(
    `${called} was called ${task ? `in ${task.name}, ` : ''}outside the body of a workflow. A step ` +
      'cannot sleep or wait: do that in the @Workflow method, and call that through an injected reference.',
  );
}
