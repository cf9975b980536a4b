import { revisionOf, type ClaimedWorkflow } from 'nestjs-async/internal/durable';
import type { PreparedJob, WorkflowHost } from 'nestjs-async/internal/durable';
import type { Doubts } from './doubts.js';
import type { Journal } from './journal.js';

// An endless workflow goes on as a new one, its follow-up, which gets its key and its unused signals.

/** Whether the workflow calls itself under its own dedupe key. */
export function isFollowUp({ method, claim }: ClaimedWorkflow, call: PreparedJob): boolean {
  const key = call.job.keys?.dedupe;
  if (key === undefined || call.method !== method) return false;
  return key === revisionOf(method, claim).revision.keys?.dedupe;
}

/** Once the body has ended, sends its follow-up the signals that it has not used. It can be repeated. */
export async function passSignalsOn(
  host: WorkflowHost,
  { id, method }: ClaimedWorkflow,
  journal: Journal,
  doubts: Doubts,
): Promise<void> {
  const { history, signals } = journal;
  const [call] = history.where(({ isFollowUp }) => !!isFollowUp);
  if (!call) return;
  const followUp = history.get(call).jobId!;
  await host.flush();
  await journal.read([]);
  const unused = await doubts.findUnused();
  for (const signal of signals) {
    const { key, value, position, dedupe = `${id} ${position}` } = signal;
    if (history.takenSignals.has(position) && !unused.includes(signal)) continue;
    // Under its own dedupe key, because one that was sent by tag may have reached both.
    const count = await journal.use(() =>
      host.engine.workflows.signal([followUp], { key, value, dedupe }),
    );
    if (count > 0) continue;
    const { name } = method.target;
    const error = new Error(
      `${name} has not used the signal ${key}, and its follow-up ${followUp} has already ended. ` +
        'Let the call to itself be the last thing that the workflow does.',
    );
    host.runtime.errors.report(error, { id, name, args: [], executor: undefined });
  }
}
