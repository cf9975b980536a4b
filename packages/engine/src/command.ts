import type { NewJob } from './job.js';
import type { RetryTerms } from './operator.js';
import type { ScheduleChange } from './schedule-store.js';
import type { NewSignal } from './workflow-store.js';

export type JobAction = 'cancel' | 'promote' | 'retry' | 'delete';

/** A change that a transaction has asked for, other than a new job. It is plain JSON. */
export type Control =
  | (RetryTerms & {
      readonly control: JobAction;
      /** At most 1,000. A filter is turned into ids at the call, so that it matches no later job. */
      readonly ids: readonly string[];
    })
  | { readonly control: 'signal'; readonly ids: readonly string[]; readonly signal: NewSignal }
  | { readonly control: 'schedule'; readonly change: ScheduleChange };

/** What a transaction writes, to be applied in order once it has committed. */
export type Command = NewJob | Control;

export const isControl = (command: Command): command is Control => 'control' in command;
