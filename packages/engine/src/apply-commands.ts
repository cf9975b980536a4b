import { isControl, type Command } from './command.js';
import type { JobEngine } from './job-engine.js';
import type { NewJob } from './job.js';
import type { NewSignal } from './workflow-store.js';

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
