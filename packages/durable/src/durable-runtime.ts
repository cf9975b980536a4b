import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime, LifecycleParticipant } from 'nestjs-async/extension';
import { inCleanContext, quoted, retryOutages } from 'nestjs-async/internal';
import { messageOf, ValueCodecs } from 'nestjs-async/internal/codec';
import { EngineJobs } from './control/engine-jobs.js';
import { FinishWaits } from './control/finish-waits.js';
import { checkHealth } from './control/health.js';
import type { DurableJobs } from './durable-jobs.js';
import { DurableMethods } from './durable-methods.js';
import type { DurableSettings } from './durable-options.js';
import { DURABLE } from './durable.decorator.js';
import type { EngineContext, JobEngine, MethodDeclaration } from 'nestjs-async/internal/engine';
import type { NewJob } from 'nestjs-async/internal/engine';
import { Enqueuer } from './enqueue/enqueuer.js';
import { Relay } from './outbox/relay.js';
import { EngineSchedules } from './schedules/engine-schedules.js';
import { Ticker } from './schedules/ticker.js';
import { StoreLog } from './store-log.js';
import type { StoredSchedules } from './stored-schedules.js';
import { Workers } from './worker/workers.js';

/** Builds the parts of durable jobs for one application, and leads them through its life. */
export class DurableRuntime implements LifecycleParticipant {
  readonly jobs: DurableJobs;
  readonly schedules: StoredSchedules;
  readonly #enqueuer: Enqueuer;
  readonly #workers: Workers;
  readonly #ticker: Ticker;
  readonly #waits: FinishWaits;
  readonly #declarations: MethodDeclaration[] = [];
  #isBooted = false;

  private constructor(
    runtime: AsyncRuntime,
    private readonly settings: DurableSettings,
    methods: DurableMethods,
    private readonly engine: JobEngine,
    private readonly outbox: Relay<unknown> | undefined,
    private readonly log: StoreLog,
    onTrouble: (error: unknown) => void,
  ) {
    const flush = (): Promise<void> => outbox?.flush() ?? Promise.resolve();
    const waits = (this.#waits = new FinishWaits({
      get: (ids) => flush().then(() => engine.get(ids)),
      isOutage: (error) => (outbox ?? engine).isOutage(error),
    }));
    const ticker = (this.#ticker = new Ticker(engine, onTrouble));
    const onFinished = (id: string): void => waits.checkNow(id);
    const parts = { runtime, settings, engine, methods, ticker, log, onTrouble, onFinished, flush };
    const workers = (this.#workers = new Workers(parts));
    this.#enqueuer = new Enqueuer(runtime, engine, outbox);
    this.schedules = new EngineSchedules(runtime, engine.schedules, methods);
    this.jobs = new EngineJobs({
      engine,
      methods,
      waits,
      flush,
      hasWorkers: workers.areWanted,
      health: () => checkHealth(engine, outbox?.table, workers.stalledQueues),
      runDue: () => this.runDue('all'),
    });

    runtime.lifecycle.add(this);
    runtime.discovery.onMethod(DURABLE, (method, provider) => {
      const declaration = methods.register(method, provider);
      this.#declarations.push(declaration);
      this.#enqueuer.prepareFor(methods.of(method));
      workers.add(declaration.queue, declaration.owner);
      // Nothing waits for the methods of a lazy module.
      if (this.#isBooted) inCleanContext(() => this.#declare()).catch(onTrouble);
    });
    runtime.dispatcher.intercept(DURABLE, (method, _instance, args) =>
      this.#enqueuer.enqueue(methods.of(method), args),
    );
  }

  static async open(runtime: AsyncRuntime, settings: DurableSettings): Promise<DurableRuntime> {
    const methods = new DurableMethods(settings.queues, await ValueCodecs.load(settings.classes));
    const log = new StoreLog();
    const onTrouble = (error: unknown): void => log.warn(error);
    const onStuckJob = (job: NewJob, cause: unknown): void =>
      reportStuckJob(runtime, methods, job, cause);
    const context: EngineContext = {
      keepFinished: (queue) => settings.queues?.get(queue)?.keepFinished ?? settings.keepFinished,
      onTrouble,
      onStuckJob,
    };
    const engine = await settings.engine.open(context);
    try {
      const table = await settings.outbox?.open(settings.schema);
      const outbox =
        table &&
        new Relay(table, {
          deliver: (jobs) => engine.add(jobs),
          isOutage: (error) => engine.isOutage(error),
          onStuckJob,
          onTrouble,
        });
      return new DurableRuntime(runtime, settings, methods, engine, outbox, log, onTrouble);
    } catch (error) {
      await engine.close();
      throw error;
    }
  }

  /**
   * @param queues those that this process has workers for, or all that it has methods for
   * @returns how many attempts ended meanwhile
   */
  runDue(queues: 'served' | 'all'): Promise<number> {
    return this.#workers.runDue(queues);
  }

  fastForward(limit: number): Promise<number> {
    return this.engine.fastForward(limit);
  }

  async clear(): Promise<void> {
    await this.outbox?.table.clear();
    await this.engine.clear();
  }

  async init(): Promise<void> {
    const { workers } = this.settings;
    const known = this.#queues;
    const unknown =
      typeof workers === 'boolean' ? [] : workers.filter((name) => !known.includes(name));
    if (unknown.length > 0) {
      throw new AsyncConfigurationError(
        `DurableModule.workers has ${quoted(unknown)}, which no @Durable method uses. ` +
          `Known queues: ${quoted(known) || 'none'}. For a queue of a lazy module, list it in queues.`,
      );
    }
    this.#isBooted = true;
    await this.#declare();
  }

  async start(): Promise<void> {
    this.outbox?.startPolling();
    await this.#workers.start();
  }

  async stop(): Promise<void> {
    await Promise.all([this.#workers.stop(), this.#ticker.stop()]);
  }

  abandon(reason: string): void {
    this.#workers.abandon();
    this.#enqueuer.abandon(reason);
  }

  async drained(): Promise<void> {
    await this.#workers.close();
    this.log.close();
  }

  /** Last of all, so that the shutdown hooks of other modules can still enqueue. */
  async close(): Promise<void> {
    this.#enqueuer.close();
    this.#waits.close();
    this.log.close();
    try {
      await this.outbox?.stop();
      await this.outbox?.table.close();
    } finally {
      await this.engine.close();
    }
  }

  get #queues(): string[] {
    const used = this.#declarations.map(({ queue }) => queue);
    return [...new Set([...(this.settings.queues?.keys() ?? []), ...used])];
  }

  /** Another process's silent connection can hold a lock for longer than one statement waits. */
  #declare(): Promise<void> {
    return retryOutages(
      () => this.engine.declare(this.#queues, this.#declarations),
      (error) => this.engine.isOutage(error),
    );
  }
}

function reportStuckJob(
  runtime: AsyncRuntime,
  methods: DurableMethods,
  { id, name, call }: NewJob,
  cause: unknown,
): void {
  let args: unknown[] = [];
  try {
    args = methods.codecFor(name).decode(call).args as unknown[];
  } catch {
    // Its row may be what is wrong with it.
  }
  const problem = `${name} was committed, but cannot be put in its queue. It is tried again`;
  const error = new Error(`${problem}: ${messageOf(cause)}`, { cause });
  runtime.errors.report(error, { id, name, args, executor: undefined });
}
