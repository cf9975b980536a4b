import type { PreparedJob, WorkflowCall, WorkflowHost } from 'nestjs-async/internal/durable';
import type { Doubts } from './doubts.js';
import type { Journal } from './journal.js';

// An endless workflow goes on as a new one. For those who send it signals, the two are the same.

/** Whether the workflow calls itself under its own dedupe key. */
export function isFollowUp(host: WorkflowHost, workflow: WorkflowCall, call: PreparedJob): boolean {
  const key = call.job.keys?.dedupe;
  if (key === undefined || call.method !== workflow.method) return false;
  return key === host.prepare(workflow.method.target, workflow.readArgs()).job.keys?.dedupe;
}

/** Once the body has ended, sends its follow-up the signals that it has not used. It can be repeated. */
export async function passSignalsOn(
  host: WorkflowHost,
  id: string,
  journal: Journal,
  doubts: Doubts,
): Promise<void> {
  const { history, signals } = journal;
  const [call] = history.where(({ isFollowUp }) => !!isFollowUp);
  if (!call) return;
  await host.flush();
  await journal.read([]);
  const unused = await doubts.findUnused();
  for (const signal of signals) {
    const { key, value, position, dedupe = `${id} ${position}` } = signal;
    if (history.takenSignals.has(position) && !unused.includes(signal)) continue;
    // Under its own dedupe key, because one that was sent by tag may have reached both.
    await journal.use(() =>
      host.engine.workflows.signal([history.get(call).jobId!], { key, value, dedupe }),
    );
  }
}
