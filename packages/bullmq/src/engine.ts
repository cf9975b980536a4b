import { AsyncConfigurationError } from 'nestjs-async';
import { endsWithin } from 'nestjs-async/internal';
import { causeChain } from 'nestjs-async/internal/codec';
import type {
  Declaration,
  JobEngine,
  MethodDeclaration,
  QueueDeclaration,
  TestControls,
} from 'nestjs-async/internal/engine';
import type { BullModule } from './bull-queue.js';
import { RedisJobControls } from './controls.js';
import { fromLua, type LuaList } from './lua/scripts.js';
import { Mirror } from './mirror.js';
import { RedisJobReader } from './reader.js';
import { Registry } from './registry.js';
import { RedisScheduleStore } from './schedule-store.js';
import { UnstorableError, type Store } from './store.js';
import { CLOSING_WAIT, RedisWorkerStore } from './worker-store.js';
import { RedisWorkflowStore } from './workflow-store.js';
import { RedisJobWriter } from './writer.js';

interface Limit {
  readonly type: 'concurrency' | 'rate';
  /** As its jobs have it. */
  readonly key: string;
  readonly max: number;
  readonly per?: number;
}

export class BullmqEngine implements JobEngine {
  readonly writer: RedisJobWriter;
  readonly worker: RedisWorkerStore;
  readonly reader: RedisJobReader;
  readonly controls: RedisJobControls;
  readonly workflows: RedisWorkflowStore;
  readonly schedules: RedisScheduleStore;
  readonly testing: TestControls = {
    fastForward: (limit) => this.#fastForward(limit),
    clear: () => this.#clear(),
  };
  readonly #mirror: Mirror;
  /** All that this process has declared, in case Redis loses it. */
  readonly #declared = {
    queues: new Map<string, QueueDeclaration>(),
    limits: new Map<string, Limit>(),
  };

  constructor(
    private readonly store: Store,
    bull: BullModule,
  ) {
    const registry = new Registry(store);
    this.#mirror = new Mirror(store, bull);
    this.writer = new RedisJobWriter(store);
    this.worker = new RedisWorkerStore(store, registry);
    this.reader = new RedisJobReader(store, registry);
    this.controls = new RedisJobControls(store, this.#mirror);
    this.workflows = new RedisWorkflowStore(store);
    this.schedules = new RedisScheduleStore(store);
    store.onChanges = () => this.#mirror.schedule();
    store.onReset = () => this.#declareAgain();
  }

  async declare({ queues, methods, isTentative }: Declaration): Promise<void> {
    const limits = methods.flatMap(limitsOf);
    const unknown = await this.#unknownQueues(queues.map(({ name }) => name));
    await Promise.all(unknown.map((queue) => this.#requireUnused(queue)));
    await this.store.run('declare', { queues, limits, isTentative });
    for (const queue of queues) this.#declared.queues.set(queue.name, queue);
    for (const limit of limits) this.#declared.limits.set(`${limit.type} ${limit.key}`, limit);
  }

  isOutage(error: unknown): boolean {
    return !causeChain(error).some((cause) => cause instanceof UnstorableError);
  }

  async ping(): Promise<{ backlog: number }> {
    await this.store.run('clock');
    return { backlog: 0 };
  }

  async unref(): Promise<void> {
    await this.#stopUpkeep();
    this.#mirror.close();
    this.store.unref();
  }

  async close(): Promise<void> {
    await this.#stopUpkeep();
    this.store.close();
    this.#mirror.close();
  }

  async #stopUpkeep(): Promise<void> {
    const flushing = endsWithin(CLOSING_WAIT, this.#mirror.flush());
    await Promise.all([this.worker.unwatch(), flushing]);
    await endsWithin(CLOSING_WAIT, this.#mirror.stop());
  }

  #declareAgain(): Promise<void> {
    const [queues, limits] = [
      [...this.#declared.queues.values()],
      [...this.#declared.limits.values()],
    ];
    return this.store.run('declare', { queues, limits, isTentative: true });
  }

  async #unknownQueues(queues: readonly string[]): Promise<string[]> {
    return fromLua(await this.store.run<LuaList<string>>('unknownQueues', queues));
  }

  /** A job that has no record of ours would be removed when it came up. */
  async #requireUnused(queue: string): Promise<void> {
    if (!(await this.#mirror.hasJobs(queue))) return;
    // Another process may have declared the queue, and added a job, since we looked.
    if ((await this.#unknownQueues([queue])).length === 0) return;
    throw new AsyncConfigurationError(
      `The BullMQ queue '${queue}' under the prefix '${this.store.settings.prefix}' has jobs that ` +
        'are not durable jobs. Give bullmqEngine a `prefix` of its own, or rename the queue.',
    );
  }

  async #fastForward(limit: number): Promise<number> {
    // Jobs that are due already are not the next to become due.
    while (await this.store.run<boolean>('refresh'));
    return this.store.run('fastForward', limit);
  }

  async #clear(): Promise<void> {
    let controlled: LuaList<string> | undefined;
    while (!controlled) ({ controlled } = await this.store.run<{ controlled?: string[] }>('clear'));
    await Promise.all(fromLua(controlled).map((queue) => this.#mirror.setPaused(queue, false)));
  }
}

function limitsOf({ owner, hasOrderKey, concurrencyLimit, rateLimit }: MethodDeclaration): Limit[] {
  if (hasOrderKey) throw refusal(owner, 'an orderKey', 'Remove the option');
  if (concurrencyLimit?.hasKey) {
    throw refusal(owner, 'a concurrencyLimit with a key', 'Leave the key out');
  }
  if (rateLimit?.hasKey) throw refusal(owner, 'a rateLimit with a key', 'Leave the key out');

  const limits: Limit[] = [];
  if (concurrencyLimit) {
    limits.push({
      type: 'concurrency',
      key: `${concurrencyLimit.name}:`,
      max: concurrencyLimit.max,
    });
  }
  if (rateLimit) {
    limits.push({
      type: 'rate',
      key: `${rateLimit.name}:`,
      max: rateLimit.max,
      per: rateLimit.per,
    });
  }
  return limits;
}

function refusal(owner: string, limit: string, cure: string): Error {
  return new AsyncConfigurationError(
    `${owner} has ${limit}, and the BullMQ engine cannot keep limits by key. ${cure}, or keep ` +
      'the jobs in PostgreSQL by giving DurableModule `database` in place of `engine`.',
  );
}
