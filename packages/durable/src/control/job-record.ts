import type { Payload } from 'nestjs-async/internal/codec';
import type { JobAttempt, JobRecord } from '../durable-jobs.js';
import type { DurableMethods } from '../durable-methods.js';
import { MAX_ATTEMPTS_KEPT, type StoredJob } from 'nestjs-async/internal/engine';

/** A worker that dies stores no error. */
const CRASH = { name: 'JobCrashedError', message: 'Its worker died or stopped answering.' };

export function toRecord(job: StoredJob, methods: DurableMethods): JobRecord {
  const [name, codec] = [methods.presentName(job.name), methods.codecFor(job.name)];
  const { id, queue, state, waitingFor, priority, tags, error, recovered } = job;
  // A value that this process cannot read must not hide the rest of the job.
  const read = (field: string, payload: Payload | undefined): unknown => {
    try {
      return payload && codec.canDecode(payload) ? codec.decode(payload)[field] : undefined;
    } catch {
      return undefined;
    }
  };
  return {
    id,
    name,
    queue,
    state,
    waitingFor,
    priority,
    tags,
    ...(job.call && { args: read('args', job.call) as unknown[] | undefined }),
    progress: read('progress', job.progress),
    result: read('result', job.result),
    error,
    recovered,
    attempts: attemptsOf(job),
    parent: job.parent,
    children: job.children,
    isWorkflow: job.isWorkflow === true,
    createdAt: new Date(job.createdAt),
    runAt: new Date(job.runAt),
    finishedAt: job.finishedAt === undefined ? undefined : new Date(job.finishedAt),
  };
}

function attemptsOf({ attempts, attempt, state, startedAt, worker }: StoredJob): JobAttempt[] {
  const all: JobAttempt[] = attempts.map((each) => ({
    attempt: each.attempt,
    outcome: each.outcome,
    startedAt: new Date(each.startedAt),
    finishedAt: new Date(each.finishedAt),
    worker: each.worker,
    error: each.outcome === 'crashed' ? { ...CRASH } : each.error,
  }));
  if (state === 'running' && startedAt !== undefined) {
    const unknown = { finishedAt: undefined, error: undefined };
    all.push({ attempt, outcome: 'running', startedAt: new Date(startedAt), worker, ...unknown });
  }
  return all.slice(-MAX_ATTEMPTS_KEPT);
}
