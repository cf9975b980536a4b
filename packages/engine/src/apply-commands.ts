import { isControl, type Command } from './command.js';
import type { EngineContext, JobEngine } from './job-engine.js';
import type { NewJob } from './job.js';

/** For commands that come from an outbox. After a failure they can be applied again. */
export async function applyCommands(
  engine: Pick<JobEngine, 'writer' | 'controls' | 'workflows' | 'schedules'>,
  commands: readonly Command[],
  context: Pick<EngineContext, 'onUndelivered' | 'onTaken'>,
): Promise<void> {
  const add = (jobs: NewJob[]): Promise<unknown> =>
    engine.writer.add(jobs, (taken) => context.onTaken?.(taken));
  let jobs: NewJob[] = [];
  for (const command of commands) {
    if (!isControl(command)) {
      jobs.push(command);
      continue;
    }
    if (jobs.length > 0) await add(jobs);
    jobs = [];
    if (command.control === 'schedule') await engine.schedules.change(command.change);
    else if (command.control !== 'signal') {
      const { control, ids, ...terms } = command;
      await engine.controls[control](ids, terms);
    } else if ((await engine.workflows.signal(command.ids, command.signal)) === 0) {
      context.onUndelivered(command.signal, command.ids);
    }
  }
  if (jobs.length > 0) await add(jobs);
}
