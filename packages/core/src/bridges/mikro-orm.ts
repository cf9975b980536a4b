import type { MikroORM } from '@mikro-orm/core';
import type { Neighbours } from '../container/neighbours.js';
import type { TaskEventBus } from '../events/task-event.js';
import { logError } from '../log/log-error.js';
import type { Contexts } from '../seams/contexts.js';

/**
 * Gives each task a fresh fork of every MikroORM EntityManager, as its middleware does for each
 * request. The caller's fork would not do: its unit of work belongs to the caller.
 */
export async function bridgeMikroOrm(
  neighbours: Neighbours,
  { contexts, events }: { contexts: Pick<Contexts, 'add'>; events: Pick<TaskEventBus, 'observe'> },
): Promise<void> {
  // @mikro-orm/nestjs provides a named ORM as `${contextName}_MikroORM`.
  const orms = neighbours.named<Partial<MikroORM>>(/MikroORM$/);
  const managers = orms.flatMap(({ em }) => em ?? []);
  if (managers.length === 0) return;
  try {
    const { RequestContext } = await import('@mikro-orm/core');
    const inFork = <Result>(run: () => Result): Result =>
      RequestContext.currentRequestContext() ? run() : RequestContext.create(managers, run);
    // The first reaches listeners and onUncaughtError, the second the tasks that have no caller.
    contexts.add({
      name: 'mikro-orm',
      isLocal: true,
      capture: () => true,
      restore: (_, run) => inFork(run),
      serialize: () => undefined,
    });
    events.observe({ onEvent: () => {}, around: (_, run) => inFork(run) });
  } catch (error) {
    logError("Tasks will not have their own fork of MikroORM's EntityManager", error);
  }
}
