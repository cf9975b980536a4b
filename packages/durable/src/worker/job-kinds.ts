import type { AsyncRuntime } from 'nestjs-async/extension';
import { coalesce } from 'nestjs-async/internal';
import { messageOf, type Payload } from 'nestjs-async/internal/codec';
import type { JobEngine, JobKind, OtherKind, Revision } from 'nestjs-async/internal/engine';
import { isAlive, type StoredWorker, type WorkerSigns } from 'nestjs-async/internal/engine';
import { hasCodeFor, untickedSchedules } from '../control/backlog.js';
import type { DurableMethod, DurableMethods } from '../durable-methods.js';
import type { StoreLog } from '../store-log.js';
import { revisionOf } from '../stored-call.js';
import { rosterOf } from './declarations.js';

const REVISION_STEP = 500;

/** How many of a queue's jobs are read to find the names of their methods. */
const SAMPLE_SIZE = 20;

/** Jobs that are due, and that no live worker can run. */
export interface UnservedJobs {
  readonly queue: string;
  readonly name: string;
}

export interface JobKindsParts {
  readonly runtime: AsyncRuntime;
  readonly engine: JobEngine;
  readonly methods: DurableMethods;
  readonly log: StoreLog;
  readonly workerId: string;
  readonly serves: (queue: string) => boolean;
  readonly isPausedHere: (queue: string) => boolean;
  /** Jobs of the queue may have become this process's to run. */
  readonly wake: (queue: string) => void;
  /** Tells the other workers. */
  readonly describeMissing: (classes: Record<string, string[]>) => void;
  readonly onTrouble: (error: unknown) => void;
}

/** Two releases whose method has the same version treat its jobs alike. */
export const versionOf = ({ queue, setup }: DurableMethod): string => `${queue} ${setup}`;

/** Whether the worker runs such jobs, if need be after it has moved them to their method's queue. */
function willRun(worker: StoredWorker, kind: Parameters<typeof hasCodeFor>[1]): boolean {
  const isItsQueue = (queue: string): boolean => worker.methods[kind.name]!.startsWith(`${queue} `);
  return hasCodeFor(worker, kind) && worker.queues.some(isItsQueue);
}

/**
 * Decides which stored jobs this process runs. When a release gives a method another queue or other
 * keys, it revises the jobs that are waiting. While two releases run side by side, the worker that
 * started last does that, so that they do not undo each other's changes.
 */
export class JobKinds {
  /** How many jobs it has revised. */
  revised = 0;
  readonly #reviews = coalesce(() => this.#review());
  readonly #missingClasses = new Map<string, string[]>();
  /** The other workers that claim jobs, and those of them that started after this one. */
  #peers: { all: readonly StoredWorker[]; later: readonly StoredWorker[] } = { all: [], later: [] };
  /** The ids and revisions of the other workers: as the last heartbeat has them, and as `#peers` does. */
  #roster = { current: '', read: '' };
  #otherKinds: readonly OtherKind[] = [];
  #unserved: readonly UnservedJobs[] = [];
  #isStopped = false;

  constructor(private readonly parts: JobKindsParts) {}

  get unserved(): readonly UnservedJobs[] {
    return this.#unserved;
  }

  /** For a process with no workers, which the engine tells nothing. It finds whole queues only. */
  async lookForUnserved(): Promise<readonly UnservedJobs[]> {
    const { engine, methods } = this.parts;
    const { reader } = engine;
    const [queues, workers] = await Promise.all([reader.queueNames(), this.#liveWorkers()]);
    const served = new Set(workers.flatMap((worker) => worker.queues));
    const pages = queues
      .filter((queue) => !served.has(queue))
      .map((queue) => reader.list({ queue, states: ['waiting'] }, { limit: SAMPLE_SIZE }));
    const jobs = (await Promise.all(pages)).flatMap(({ items }) => items);
    this.#noteUnserved([
      ...jobs.filter((job) => !workers.some((worker) => willRun(worker, job))),
      ...(await untickedSchedules(engine.schedules, workers, methods)),
    ]);
    return this.#unserved;
  }

  canRun(kind: JobKind): boolean {
    const method = this.#methodFor(kind);
    if (method?.queue !== kind.queue) return false;
    return method.setup === kind.setup || !this.#decides(method);
  }

  onOthers(others: readonly WorkerSigns[]): void {
    this.#roster.current = rosterOf(others.filter(isAlive));
    if (this.#roster.current !== this.#roster.read) this.#reviewSoon();
  }

  onOtherJobs(kinds: readonly OtherKind[]): void {
    this.#otherKinds = kinds;
    for (const kind of kinds) this.#noteMissingClasses(kind);
    this.#reviewSoon();
  }

  idle(): Promise<void> {
    return this.#reviews.idle();
  }

  stop(): Promise<void> {
    this.#isStopped = true;
    return this.idle();
  }

  #noteMissingClasses({ name, classes }: JobKind): void {
    const codec = this.parts.methods.find(name)?.method.codec;
    const known = this.#missingClasses.get(name) ?? [];
    const missing = classes.filter(
      (label) =>
        !known.includes(label) && codec?.canDecode({ payload: '', classes: [label] }) === false,
    );
    if (missing.length === 0) return;
    this.#missingClasses.set(name, [...known, ...missing]);
    this.parts.describeMissing(Object.fromEntries(this.#missingClasses));
  }

  #reviewSoon(): void {
    if (!this.#isStopped) this.#reviews.add().catch(this.parts.onTrouble);
  }

  /** The method, if this process has the jobs' classes too, and serves the method's present queue. */
  #methodFor({ name, classes }: JobKind): DurableMethod | undefined {
    const method = this.parts.methods.find(name)?.method;
    if (!method || !this.parts.serves(method.queue)) return undefined;
    const hasClasses = classes.length === 0 || method.codec.canDecode({ payload: '', classes });
    return hasClasses ? method : undefined;
  }

  #decides(method: DurableMethod): boolean {
    const [names, own] = [this.parts.methods.namesOf(method), versionOf(method)];
    return this.#peers.later.every(({ methods }) =>
      names.every((name) => !Object.hasOwn(methods, name) || methods[name] === own),
    );
  }

  async #review(): Promise<void> {
    const isOurs = (kind: JobKind): boolean => !this.canRun(kind) && this.#mayRevise(kind);
    // Such jobs may come from a worker that has started since the last heartbeat.
    const isInDoubt = this.#otherKinds.some((kind) => isOurs(kind) || this.#isNewlyUnserved(kind));
    if (isInDoubt || this.#roster.current !== this.#roster.read) await this.#readPeers();
    this.#noteUnserved(this.#otherKinds.filter((kind) => this.#isUnserved(kind)));
    for (const kind of this.#otherKinds.filter(isOurs)) await this.#revise(kind);
  }

  async #readPeers(): Promise<void> {
    const { workerId, wake } = this.parts;
    const { current } = this.#roster;
    const workers = await this.#liveWorkers();
    const position = workers.findIndex(({ id }) => id === workerId);
    const all = workers.filter(({ id }) => id !== workerId);
    this.#peers = { all, later: workers.slice(position + 1) };
    this.#roster.read = current;
    for (const kind of this.#otherKinds) if (this.canRun(kind)) wake(kind.queue);
  }

  async #liveWorkers(): Promise<StoredWorker[]> {
    const workers = await this.parts.engine.reader.workers();
    return workers.filter((worker) => isAlive(worker) && !worker.isLeaving);
  }

  #mayRevise(kind: JobKind): boolean {
    const method = this.#methodFor(kind);
    return method !== undefined && this.#decides(method) && !this.#isStopped;
  }

  #isNewlyUnserved(kind: OtherKind): boolean {
    return this.#isUnserved(kind) && !this.#unserved.some(({ name }) => name === kind.name);
  }

  #isUnserved(kind: OtherKind): boolean {
    const method = this.#methodFor(kind);
    if (!kind.isDue || (method && !this.parts.isPausedHere(method.queue))) return false;
    return !this.#peers.all.some((worker) => willRun(worker, kind));
  }

  #noteUnserved(kinds: readonly UnservedJobs[]): void {
    const distinct = new Map(kinds.map(({ queue, name }) => [`${queue} ${name}`, { queue, name }]));
    this.#unserved = [...distinct.values()];
    const { log, methods, serves } = this.parts;
    // Only a worker that lacks the method has a reason to think of a rename.
    const hasWorkers = methods.all().some(({ queue }) => serves(queue));
    log.warnOfUnserved(this.#unserved, (name) => hasWorkers && !methods.find(name));
  }

  async #revise(kind: JobKind): Promise<void> {
    const { engine, wake } = this.parts;
    while (this.#mayRevise(kind)) {
      const method = this.#methodFor(kind)!;
      const jobs = await engine.worker.jobsOf(kind, REVISION_STEP);
      if (jobs.length === 0) return;
      const revisions = await this.#revisionsOf(method, jobs);
      // The name stays, or the release that stored a job could not run it after a rollback.
      await engine.worker.revise(
        kind,
        revisions.map((each) => ({ ...each, name: kind.name })),
      );
      this.revised += jobs.length;
      wake(method.queue);
      // A long revision must notice a worker that has started meanwhile.
      if (this.#roster.current !== this.#roster.read) await this.#readPeers();
    }
  }

  /** The stored keys are read only for the jobs on which an option fails. */
  async #revisionsOf(
    method: DurableMethod,
    jobs: readonly { id: string; call: Payload }[],
  ): Promise<Omit<Revision, 'name'>[]> {
    const { engine, runtime } = this.parts;
    const { name } = method;
    const tried = jobs.map((job) => revisionOf(method, job));
    const failed = jobs.filter((_, index) => tried[index]!.errors.length > 0).map(({ id }) => id);
    const found = failed.length > 0 ? await engine.reader.get(failed) : [];
    const stored = new Map(found.map((job) => [job?.id, job]));
    return jobs.map((job, index) => {
      const { id } = job;
      const kept = stored.get(id);
      const { revision, errors } = kept ? revisionOf(method, job, kept) : tried[index]!;
      for (const cause of errors) {
        const problem = `An option of ${name} fails on a job of an earlier release, which keeps what it had`;
        const error = new Error(`${problem}: ${messageOf(cause)}`, { cause });
        runtime.errors.report(error, { id, name, args: [], executor: undefined });
      }
      return revision;
    });
  }
}
