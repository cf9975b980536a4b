import { durableOf, type TestApplication } from './test-application.js';

/** A stored workflow that this application's code could not go on with. */
export interface UnfitWorkflow {
  readonly id: string;
  readonly name: string;
  /** It names what the history has, and what the code asks for. */
  readonly error: Error;
}

/**
 * Replays every unfinished or dead workflow of the application's store against its code, and lists
 * those that do not fit. No step runs, and no job changes. Boot the application with `workers: false`.
 */
export async function replayWorkflows(app: TestApplication): Promise<UnfitWorkflow[]> {
  return durableOf(app, 'replayWorkflows').workflows.findUnfit();
}
