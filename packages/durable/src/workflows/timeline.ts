import type { Payload, ValueCodec } from 'nestjs-async/internal/codec';
import { isFinished, type Inbox, type JobState } from 'nestjs-async/internal/engine';
import type { ChildCounts, SuspendReason } from 'nestjs-async/internal/engine';
import { keyOf, undoOf, type History } from './history.js';
import type { OperationRecord, Request } from './history.js';
import type { StepProgress, StepState, WorkflowStep } from './workflow-step.js';

export function countsOf(group: ChildCounts): ChildCounts {
  const { total, completed, recovered, dead, cancelled } = group;
  return { total, completed, recovered, dead, cancelled };
}

/** The groups whose counts the timeline needs from the inbox. */
export function openJoinsOf(history: History): string[] {
  return [...history.requests.values()]
    .filter(
      ({ request }) => request.kind === 'join' && !history.get(request.name).outcome?.children,
    )
    .map(({ request }) => keyOf(request));
}

/**
 * A history as `jobs.steps` gives it.
 *
 * @param inbox with the groups of `openJoinsOf`
 * @param codecOf missing unless values are wanted
 */
export function timelineOf(
  history: History,
  jobState: JobState,
  inbox: Inbox,
  codecOf?: (request: Request) => ValueCodec,
): WorkflowStep[] {
  const joins = new Map(openJoinsOf(history).map((key, index) => [key, inbox.groups[index]!]));
  const hasEnded = isFinished(jobState) && jobState !== 'dead';
  const bodyHasEnded = hasEnded || history.state.unwinding !== undefined;

  return Array.from(history.requests.values(), ({ request, at }): WorkflowStep => {
    const { name, kind } = request;
    const record = history.get(name);
    const { outcome } = record;
    const undoRecord = history.get(undoOf(name));
    const undo =
      undoRecord.startedAt === undefined
        ? undefined
        : progressOf(undoRecord, undoRecord.startedAt, hasEnded, inbox.age);
    const progress = progressOf(record, at, bodyHasEnded, inbox.age, request);
    const children = outcome?.children ?? joins.get(keyOf(request));
    const read = (payload: Payload | undefined): Record<string, unknown> | undefined =>
      payload && codecOf && decodeIfKnown(codecOf(request), payload);
    return withoutUndefined({
      name,
      kind,
      ...progress,
      state: undo?.state === 'completed' ? 'undone' : progress.state,
      undo,
      signals: kind === 'signal' ? request.terms : undefined,
      isTimedOut: kind === 'signal' && outcome ? !outcome.signal : undefined,
      jobId: record.jobId,
      children: children && countsOf(children),
      join: kind === 'join' ? keyOf(request) : undefined,
      args: read(request.args)?.args as unknown[] | undefined,
      result: read(outcome?.value)?.result,
    });
  });
}

function progressOf(
  record: OperationRecord,
  startedAt: number,
  isOver: boolean,
  age: number,
  request?: Request,
): StepProgress {
  const { outcome, attempts = 0, failures = [] } = record;
  const wait = waitOf(record, age, request);
  const state = stateOf(record, isOver) ?? (wait ? 'waiting' : 'running');
  const until = state === 'waiting' ? wait?.until : undefined;
  return withoutUndefined({
    state,
    attempts,
    failures: failures.map((failure) => ({
      ...failure,
      startedAt: new Date(failure.startedAt),
      finishedAt: new Date(failure.finishedAt),
    })),
    startedAt: new Date(startedAt),
    finishedAt: record.at === undefined ? undefined : new Date(record.at),
    error: outcome || record.isStored ? outcome?.error : failures.at(-1)?.error,
    waitingFor: state === 'waiting' ? wait?.reason : undefined,
    until: until === undefined ? undefined : new Date(Date.now() + until - age),
  });
}

function stateOf(record: OperationRecord, isOver: boolean): StepState | undefined {
  if (record.outcome) return record.outcome.failure ? 'refused' : 'completed';
  if (record.isGivenUp) return 'failed';
  return isOver || record.isLost ? 'abandoned' : undefined;
}

function waitOf(
  { retryAt = 0, isStored }: OperationRecord,
  age: number,
  request?: Request,
): { reason: SuspendReason; until?: number } | undefined {
  if (retryAt > age) return { reason: 'retry', until: retryAt };
  const { kind, until } = request ?? {};
  if (kind === 'sleep' || kind === 'signal') return { reason: kind, until };
  return isStored ? { reason: 'children', until } : undefined;
}

/** One value that this release cannot read must not hide the rest. */
function decodeIfKnown(codec: ValueCodec, payload: Payload): Record<string, unknown> | undefined {
  try {
    return codec.canDecode(payload) ? codec.decode(payload) : undefined;
  } catch {
    return undefined;
  }
}

function withoutUndefined<Value extends object>(value: Value): Value {
  const entries = Object.entries(value).filter(([, field]) => field !== undefined);
  return Object.fromEntries(entries) as Value;
}
