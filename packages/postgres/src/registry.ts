import { processWide } from 'nestjs-async/internal';
import type { Heartbeat, OutcomeCount, StoredWorker } from 'nestjs-async/internal/engine';
import type { WorkerInfo, WorkerSigns } from 'nestjs-async/internal/engine';
import { asJson, UNFLUSHED, type Store } from './store.js';

/** Short, so that a silent connection leaves time for another try before the lease lapses. */
const HEARTBEAT_TIMEOUT = 2_000;

/** PGlite serves one process, so a worker that is not in this one is not connected. */
const inThisProcess = processWide('postgres-workers', () => new Set<string>());

interface Answer extends Omit<Heartbeat, 'claims'> {
  readonly claims: [id: string, token: number, isFinished: boolean, inboxVersion: number | null][];
}

/** The table of workers, and this process's row in it. */
export class Registry {
  #worker: WorkerInfo | undefined;
  #startedAt = 0;

  constructor(
    private readonly store: Store,
    /** The store has no row for this worker, so it may have lost the declarations too. */
    private readonly onForgotten: () => Promise<void>,
  ) {}

  get workerId(): string | undefined {
    return this.#worker?.id;
  }

  async heartbeat(worker: WorkerInfo, outcomes: readonly OutcomeCount[]): Promise<Heartbeat> {
    const isKnown = this.#worker?.revision === worker.revision;
    if (!this.#worker) this.#startedAt = performance.now();
    this.#worker = worker;
    inThisProcess.add(worker.id);

    let answer = isKnown ? await this.#send(worker, undefined, outcomes) : null;
    if (isKnown && !answer) await this.onForgotten();
    answer ??= (await this.#send(worker, this.#describe(worker), outcomes))!;
    return {
      claims: answer.claims.map(([id, token, isFinished, inboxVersion]) => {
        return { id, token, isFinished, inboxVersion: inboxVersion ?? undefined };
      }),
      others: this.#withConnections(answer.others),
      uptime: this.store.database.isSingleProcess ? Infinity : answer.uptime,
    };
  }

  async registerAgain(): Promise<void> {
    if (!this.#worker) throw new Error('A worker must send a heartbeat before it claims jobs.');
    await this.heartbeat(this.#worker, []);
  }

  async list(): Promise<StoredWorker[]> {
    return this.#withConnections(await this.store.call<StoredWorker[]>('durable_list_workers'));
  }

  close(): void {
    if (this.#worker) inThisProcess.delete(this.#worker.id);
  }

  #describe({
    lease,
    isLeaving,
    host,
    pid,
    queues,
    methods,
    declared,
    missingClasses,
    blocked,
  }: WorkerInfo): object {
    const age = performance.now() - this.#startedAt;
    const info = { host, pid, queues, methods, declared, missingClasses, blocked };
    return { lease, isLeaving, age, info };
  }

  /** On the reserved connection, which is the worker's sign of life. If that fails, on the pool. */
  #send(
    { id, revision }: WorkerInfo,
    description: object | undefined,
    outcomes: readonly OutcomeCount[],
  ): Promise<Answer | null> {
    const { store } = this;
    const values = [id, revision, description, asJson(outcomes)];
    const options = { ...UNFLUSHED, timeout: HEARTBEAT_TIMEOUT };
    return store
      .call<Answer | null>('durable_heartbeat', values, {
        ...options,
        through: store.database.reserved,
      })
      .catch(() => store.call('durable_heartbeat', values, options));
  }

  #withConnections<Worker extends WorkerSigns>(workers: readonly Worker[]): Worker[] {
    if (!this.store.database.isSingleProcess) return [...workers];
    return workers.map((worker) => ({ ...worker, isConnected: inThisProcess.has(worker.id) }));
  }
}
