import type { ModuleMetadata } from '@nestjs/common';
import { TaskEvents, type AsyncModuleOptions, type TaskEvent } from 'nestjs-async';
import type { Runtime } from 'nestjs-async/internal';
import { Scheduler, SchedulingModule } from 'nestjs-async/scheduling';
import type { SchedulingModuleOptions } from 'nestjs-async/scheduling';
import { closeAfterTest, compile } from '@nestjs-async/test-support';

const lifecycles: Runtime['lifecycle'][] = [];

/** Begins the shutdown of every application that has booted since the last call. */
export const stopApplications = () =>
  Promise.all(lifecycles.splice(0).map((each) => each.shutdown().stop()));

/** Starts an application with scheduling, and records its events. */
export async function bootScheduling(
  metadata: ModuleMetadata = {},
  options: SchedulingModuleOptions = {},
  asyncOptions: AsyncModuleOptions = {},
) {
  const imports = [SchedulingModule.forRoot(options)];
  const compiled = await compile(
    { ...metadata, imports: [...imports, ...(metadata.imports ?? [])] },
    asyncOptions,
  );
  const events: TaskEvent[] = [];
  compiled.app.get(TaskEvents).observe({ onEvent: (event) => void events.push(event) });
  await compiled.app.init();
  closeAfterTest(compiled.app);
  lifecycles.push((compiled.runtime as Runtime).lifecycle);
  return {
    ...compiled,
    events,
    scheduler: compiled.app.get(Scheduler),
    lockOutcomes: () => events.flatMap((e) => (e.type === 'schedule.lock' ? [e.outcome] : [])),
  };
}

export const wait = (millis: number) => new Promise((resolve) => setTimeout(resolve, millis));
