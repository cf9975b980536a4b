import { coalesce } from 'nestjs-async/internal';
import type { Declaration, JobEngine, MethodDeclaration } from 'nestjs-async/internal/engine';
import type { QueueDeclaration, WorkerInfo } from 'nestjs-async/internal/engine';

type Member = Pick<WorkerInfo, 'id' | 'revision'>;

/** A text that changes when one of the workers comes, goes or describes itself anew. */
export const rosterOf = (workers: readonly Member[]): string =>
  workers
    .map(({ id, revision }) => `${id} ${revision}`)
    .sort()
    .join();

/**
 * Keeps each limit, and what each queue keeps, as the latest worker that has it describes it. Every
 * worker works out the same from the registry, so an old release never writes its values over a new one's.
 */
export class Declarations {
  readonly #updates = coalesce(async () => {
    if (this.#roster.current !== this.#roster.declared) await this.#declare();
  });
  /** As the last heartbeat has it, and as it was read for the last declaration. */
  readonly #roster = { current: '', declared: '' };
  #hasLeft = false;

  constructor(
    private readonly engine: JobEngine,
    private readonly workerId: string,
    private readonly onTrouble: (error: unknown) => void,
  ) {}

  onRoster(workers: readonly Member[]): void {
    if (this.#hasLeft) return;
    this.#roster.current = rosterOf(workers);
    this.update().catch(this.onTrouble);
  }

  /** Resolves when the store follows the workers of the last heartbeat. */
  update(): Promise<void> {
    return this.#updates.add();
  }

  /** A worker that lived between two heartbeats of the others is one that they never see go. */
  async handOver(): Promise<void> {
    if (this.#hasLeft) return;
    this.#hasLeft = true;
    await this.#updates.idle();
    await this.#declare();
  }

  async #declare(): Promise<void> {
    const workers = await this.engine.reader.workers();
    // A silent worker counts until it is evicted, or each outage could bring old values back.
    const staying = workers.filter(
      ({ id, isLeaving }) => !isLeaving && !(this.#hasLeft && id === this.workerId),
    );
    const latest = latestOf(staying.flatMap(({ declared }) => declared ?? []));
    if (latest.queues.length > 0) await this.engine.declare(latest);
    this.#roster.declared = rosterOf(workers);
  }
}

/** Limits go by their own names, since two releases may share one between other methods. */
function latestOf(oldestFirst: readonly Declaration[]): Declaration {
  const queues = new Map<string, QueueDeclaration>();
  const limits = new Map<string, MethodDeclaration>();
  for (const declaration of oldestFirst) {
    for (const queue of declaration.queues) queues.set(queue.name, queue);
    for (const { concurrencyLimit, rateLimit, ...method } of declaration.methods) {
      if (rateLimit) limits.set(`rate ${rateLimit.name}`, { ...method, rateLimit });
      if (concurrencyLimit) {
        limits.set(`concurrency ${concurrencyLimit.name}`, { ...method, concurrencyLimit });
      }
    }
  }
  return { queues: [...queues.values()], methods: [...limits.values()] };
}
