import type { JobEngine } from './job-engine.js';
import type { JobState, NewJob } from './job.js';
import type { ScheduleChange } from './schedule-store.js';
import type { NewSignal } from './workflow-store.js';

export type JobAction = 'cancel' | 'promote' | 'retry' | 'delete';

/** A change that a transaction has asked for, other than a new job. It is plain JSON. */
export type Control =
  | {
      readonly control: JobAction;
      /** At most 1,000. A filter is turned into ids at the call, so that it matches no later job. */
      readonly ids: readonly string[];
      /** See `JobControls.delete`. */
      readonly states?: readonly JobState[];
    }
  | { readonly control: 'signal'; readonly ids: readonly string[]; readonly signal: NewSignal }
  | { readonly control: 'schedule'; readonly change: ScheduleChange };

/** What a transaction writes, to be applied in order once it has committed. */
export type Command = NewJob | Control;

export const isControl = (command: Command): command is Control => 'control' in command;

/** For commands that come from an outbox. After a failure they can be applied again. */
export async function applyCommands(
  engine: Pick<JobEngine, 'writer' | 'controls' | 'workflows' | 'schedules'>,
  commands: readonly Command[],
  onUndelivered: (signal: NewSignal, ids: readonly string[]) => void,
): Promise<void> {
  let jobs: NewJob[] = [];
  for (const command of commands) {
    if (!isControl(command)) {
      jobs.push(command);
      continue;
    }
    if (jobs.length > 0) await engine.writer.add(jobs);
    jobs = [];
    if (command.control === 'schedule') await engine.schedules.change(command.change);
    else if (command.control !== 'signal') {
      await engine.controls[command.control](command.ids, command.states);
    } else if ((await engine.workflows.signal(command.ids, command.signal)) === 0) {
      onUndelivered(command.signal, command.ids);
    }
  }
  if (jobs.length > 0) await engine.writer.add(jobs);
}
