import { inspect } from 'node:util';
import type { DurableJobs, JobRecord, WorkerRecord } from 'nestjs-async/durable';
import { clip, storedErrorText, type Formatter } from '../text.js';

const REMEMBERED_ARGUMENTS = 1_000;
const RETRY_MILLIS = 10_000;

/** A workflow that waits with no deadline is due in a century. */
const NEVER_MILLIS = 50 * 365 * 86_400_000;

interface KnownArguments {
  readonly text: Promise<string | undefined>;
  isGoodUntil: number;
}

/** Turns durable jobs into what the page may see of them. */
export class JobRows {
  /** Reading a job's arguments takes a query, so their text is kept. */
  readonly #arguments = new Map<string, KnownArguments>();

  constructor(
    private readonly jobs: DurableJobs,
    private readonly formatter: Formatter,
  ) {}

  async row(job: JobRecord): Promise<object> {
    const { id, name, queue, state, waitingFor, tags, recovered, createdAt, isWorkflow } = job;
    return {
      ...{ id, name, queue, state, waitingFor, tags, recovered, createdAt, isWorkflow },
      runAt: isWorkflow && job.runAt.getTime() - Date.now() > NEVER_MILLIS ? undefined : job.runAt,
      startedAt: job.attempts.at(-1)?.startedAt,
      finishedAt: job.finishedAt,
      attempt: job.attempts.at(-1)?.attempt,
      progress: progressOf(job.progress),
      error: job.error && storedErrorText(job.error),
      errorClass: job.error?.name,
      arguments: await this.#argumentsOf(job),
    };
  }

  async details(job: JobRecord, workers: readonly WorkerRecord[]): Promise<object> {
    const workerOf = (id: string): object => {
      const { host, pid } = workers.find((worker) => worker.id === id) ?? {};
      return { id, host, pid };
    };
    return {
      ...(await this.row(job)),
      priority: job.priority,
      parent: job.parent,
      children: job.children,
      hasResult: job.result !== undefined,
      result: this.formatter.resultOf(job.name, job.result),
      attempts: job.attempts.map(({ error, worker, ...attempt }) => ({
        ...attempt,
        worker: worker && workerOf(worker),
        error: error && storedErrorText(error),
      })),
    };
  }

  #argumentsOf({ id, name, runAt }: JobRecord): Promise<string | undefined> | undefined {
    if (!this.formatter.showsArguments) return undefined;
    // A debounced call replaces the arguments of a job, and moves its time too.
    const key = `${id} ${runAt.getTime()}`;
    const known = this.#arguments.get(key);
    if (known && performance.now() < known.isGoodUntil) return known.text;

    const text = this.jobs.argumentsOf(id).then(
      (args) => this.formatter.argumentsOf(name, args),
      () => {
        // A job may be dead for this very reason, and must still be listed. Or the store is down.
        entry.isGoodUntil = performance.now() + RETRY_MILLIS;
        return '(the arguments cannot be read)';
      },
    );
    const entry: KnownArguments = { text, isGoodUntil: Infinity };
    this.#arguments.set(key, entry);
    if (this.#arguments.size > REMEMBERED_ARGUMENTS) {
      this.#arguments.delete(this.#arguments.keys().next().value!);
    }
    return text;
  }
}

/** `share`, from 0 to 1, is known for the forms `{ done, total }` and `{ percent }`. */
function progressOf(progress: unknown): { text: string; share?: number } | undefined {
  if (progress === undefined) return undefined;
  const text =
    typeof progress === 'string' ? progress : inspect(progress, { breakLength: Infinity });
  const { done, total, percent } = Object(progress) as Record<string, unknown>;
  const share = Number(percent ?? done) / Number(percent === undefined ? total : 100);
  return { text: clip(text), share: Number.isFinite(share) ? share : undefined };
}
