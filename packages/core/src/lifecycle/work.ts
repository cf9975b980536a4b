import type { TaskEventBus } from '../events/task-event.js';
import type { Executors } from '../seams/executors.js';
import type { PendingWork } from './pending-work.js';

/** The application's tasks, as shutdown sees them. */
export interface Work {
  readonly executors: Pick<Executors, 'all'>;
  readonly events: Pick<TaskEventBus, 'observe'>;
  readonly pending: PendingWork;
  /** Aborts and reports every unfinished task. */
  abandon(reason: string): Promise<void>;
  /** The same in one go, for a process that is exiting. */
  abandonNow(reason: string): void;
}
