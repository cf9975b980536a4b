import type { WorkflowEnding } from 'nestjs-async/internal/durable';
import type { WorkflowMismatchError } from './errors.js';
import type { Journal } from './journal.js';

// What becomes of a workflow whose history does not fit this process's code.

/** During a rolling deploy, a process of the other release may be able to replay the history. */
const UNFIT_MILLIS = 5 * 60_000;
const UNFIT_PAUSE_MILLIS = 15_000;

export function handBack(journal: Journal, error: WorkflowMismatchError): WorkflowEnding {
  const { unfitSince } = journal.history.state;
  const since = unfitSince ?? journal.readAt;
  const isPromoted = unfitSince !== undefined && journal.takePromotion(unfitSince);
  if (isPromoted || journal.readAt - since >= UNFIT_MILLIS) {
    noteFit(journal);
    return { type: 'dead', error };
  }
  journal.history.updateState({ unfitSince: since });
  const until = journal.readAt + UNFIT_PAUSE_MILLIS;
  return { type: 'suspend', suspension: { reason: 'retry', until, seen: journal.seen }, error };
}

export function noteFit(journal: Journal): void {
  const { unfitSince } = journal.history.state;
  if (unfitSince === undefined) return;
  // A promotion that came meanwhile was for that pause, and must not end a sleep.
  journal.takePromotion(unfitSince);
  journal.history.updateState({ unfitSince: undefined });
}
