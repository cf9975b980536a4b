import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime, LifecycleParticipant } from 'nestjs-async/extension';
import { inCleanContext, quoted, retryOutages } from 'nestjs-async/internal';
import { messageOf, ValueCodecs } from 'nestjs-async/internal/codec';
import { applyCommands, isControl, type Command } from 'nestjs-async/internal/engine';
import type { EngineContext, JobEngine, MethodDeclaration } from 'nestjs-async/internal/engine';
import type { NewJob } from 'nestjs-async/internal/engine';
import { Deadlocks } from './control/deadlocks.js';
import { EngineJobs } from './control/engine-jobs.js';
import { checkHealth } from './control/health.js';
import { JobActions } from './control/job-actions.js';
import { JobResults } from './control/job-results.js';
import { JobWatches } from './control/job-watches.js';
import type { DurableJobs } from './durable-jobs.js';
import { DurableMethods } from './durable-methods.js';
import { keepDeadOf, keepFinishedOf, type DurableSettings } from './durable-options.js';
import { DURABLE } from './durable.decorator.js';
import { Enqueuer } from './enqueue/enqueuer.js';
import { takenIdError } from './enqueue/taken-id.js';
import { TransactionWriter } from './enqueue/transaction-writer.js';
import { Relay } from './outbox/relay.js';
import { EngineSchedules } from './schedules/engine-schedules.js';
import { Ticker } from './schedules/ticker.js';
import { StoreLog } from './store-log.js';
import type { StoredSchedules } from './stored-schedules.js';
import { Workers } from './worker/workers.js';
import { describeReceivers, WorkflowControls } from './workflows/workflow-controls.js';
import { WorkflowSupport } from './workflows/workflow-support.js';

/** Builds the parts of durable jobs for one application, and leads them through its life. */
export class DurableRuntime implements LifecycleParticipant {
  readonly schedules: StoredSchedules;
  readonly workflows: WorkflowSupport;
  readonly #jobs: EngineJobs;
  readonly #enqueuer: Enqueuer;
  readonly #workers: Workers;
  readonly #ticker: Ticker;
  readonly #watches: JobWatches;
  readonly #declarations: MethodDeclaration[] = [];
  /** Those of `forProducers`. */
  readonly #producers: MethodDeclaration[] = [];
  #isBooted = false;

  private constructor(
    runtime: AsyncRuntime,
    private readonly settings: DurableSettings,
    methods: DurableMethods,
    private readonly engine: JobEngine,
    private readonly outbox: Relay | undefined,
    private readonly log: StoreLog,
    onTrouble: (error: unknown) => void,
  ) {
    const catchUp = (ids?: readonly string[]): Promise<boolean> =>
      outbox?.catchUp(ids) ?? Promise.resolve(true);
    const flush = async (): Promise<void> => void (await catchUp());
    const watches = (this.#watches = new JobWatches(engine, catchUp, onTrouble));
    const ticker = (this.#ticker = new Ticker(engine, methods, onTrouble));
    const onFinished = (id: string): void => watches.checkNow(id);
    const parts = { runtime, settings, engine, methods, ticker, log, onTrouble, onFinished, flush };
    const workflows = (this.workflows = new WorkflowSupport({
      ...parts,
      prepare: (method, args) => this.#enqueuer.prepare(method, args),
    }));
    const workers = (this.#workers = new Workers({ ...parts, workflows }));
    const deadlocks = new Deadlocks({
      runtime,
      reader: engine.reader,
      methods,
      log,
      onTrouble,
      workers,
    });
    const results = new JobResults({ runtime, engine, watches, deadlocks, catchUp, onTrouble });
    const keepsFinished = (queue: string): boolean => keepFinishedOf(settings, queue) > 0;
    const transactions = new TransactionWriter(engine.writer.transactional, outbox, keepsFinished);
    this.#enqueuer = new Enqueuer({ runtime, settings, engine, outbox, transactions, results });
    const store = engine.schedules;
    this.schedules = new EngineSchedules({ store, settings, methods, transactions });
    const actions = new JobActions(engine, transactions, watches);
    this.#jobs = new EngineJobs({
      engine,
      methods,
      actions,
      workflows: new WorkflowControls({ ...parts, actions, transactions, workflows }),
      watches,
      results,
      transactions,
      hasWorkers: workers.areWanted,
      health: () => checkHealth(engine, outbox?.table, workers, deadlocks),
      runDue: () => this.runDue('all'),
      pauseHere: (queue, isPaused) => workers.pauseHere(queue, isPaused),
      sendCounts: () => workers.sendCounts(),
    });

    runtime.lifecycle.add(this);
    runtime.discovery.onMethod(DURABLE, (target, provider) => {
      const method = methods.of(target);
      const declaration = methods.register(target, provider);
      (method.isProducer ? this.#producers : this.#declarations).push(declaration);
      this.#enqueuer.prepareFor(method);
      if (method.isWorkflow) workflows.add(method);
      if (!method.isProducer) workers.add(method);
      // Nothing waits for the methods of a lazy module.
      if (this.#isBooted) inCleanContext(() => this.#declare()).catch(onTrouble);
    });
    runtime.dispatcher.intercept(DURABLE, (method, _instance, args, details) =>
      this.#enqueuer.enqueue(methods.of(method), args, details?.scheduledFor),
    );
  }

  static async open(runtime: AsyncRuntime, settings: DurableSettings): Promise<DurableRuntime> {
    const codecs = await ValueCodecs.load(settings.classes);
    const methods = new DurableMethods(settings.queues, codecs, runtime.contexts);
    const log = new StoreLog();
    const onTrouble = (error: unknown): void => log.warn(error);
    const context: EngineContext = {
      onTrouble,
      onWarning: (message) => log.warnOfSetup(message),
      onStuck: (command, cause) => reportStuck(runtime, methods, command, cause),
      onTaken: (taken) => {
        const { id, name, holder, tenant } = taken;
        if (!tenant && methods.namesFor(name).includes(holder)) return;
        const task = { id, name, args: argumentsOf(methods, taken), executor: undefined };
        runtime.errors.report(takenIdError(taken), task);
      },
      onUndelivered: ({ key, tags }, ids) => {
        const error = new Error(
          `The signal ${key} was committed, but no workflow was there to get it. ` +
            `It was sent to ${describeReceivers(ids, tags)}.`,
        );
        const task = { id: ids[0], name: 'DurableJobs.signal', args: [], executor: undefined };
        runtime.errors.report(error, task);
      },
    };
    const engine = await settings.engine.open(context);
    try {
      const table = await settings.outbox?.open(settings.schema);
      const outbox =
        table &&
        new Relay(table, {
          deliver: (commands) => applyCommands(engine, commands, context),
          isOutage: (error) => engine.isOutage(error),
          onStuck: ({ command, seq }, cause) =>
            reportStuck(runtime, methods, command ?? `outbox row ${seq}`, cause),
          onTrouble,
        });
      return new DurableRuntime(runtime, settings, methods, engine, outbox, log, onTrouble);
    } catch (error) {
      await engine.close();
      throw error;
    }
  }

  get jobs(): DurableJobs {
    return this.#jobs;
  }

  /**
   * @param queues those that this process has workers for, or all that it has methods for
   * @returns how many attempts ended meanwhile
   */
  runDue(queues: 'served' | 'all'): Promise<number> {
    return this.#workers.runDue(queues);
  }

  fastForward(limit: number): Promise<number> {
    return this.engine.testing.fastForward(limit);
  }

  async clear(): Promise<void> {
    await this.outbox?.table.clear();
    await this.engine.testing.clear();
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
    this.#jobs.endStreams();
    await this.#workers.close();
    this.log.close();
  }

  /** Last of all, so that the shutdown hooks of other modules can still enqueue. */
  async close(): Promise<void> {
    this.#enqueuer.close();
    this.#watches.close();
    this.log.close();
    try {
      await this.outbox?.stop();
      await this.outbox?.table.close();
    } finally {
      await this.#closeEngine();
    }
  }

  async #closeEngine(): Promise<void> {
    const { lingering } = this.#workers;
    if (!lingering) return this.engine.close();
    await this.engine.unref();
    // Nobody is left to tell if this fails.
    lingering.then(() => this.engine.close()).catch(() => {});
  }

  get #queues(): string[] {
    const used = [...this.#declarations, ...this.#producers].map(({ queue }) => queue);
    return [...new Set([...(this.settings.queues?.keys() ?? []), ...used])];
  }

  /** Tentatively, since only a worker decides, and only for as long as it lives. */
  async #declare(): Promise<void> {
    const { settings, engine } = this;
    const own = [...this.#declarations];
    const methods = [...own, ...this.#producers];
    const queues = this.#queues.map((name) => {
      const keepFinished = keepFinishedOf(settings, name);
      return { name, keepFinished, keepDead: keepDeadOf(settings, name) };
    });
    if (queues.length === 0) return;
    // Another process's silent connection can hold a lock for longer than one statement waits.
    await retryOutages(
      () => engine.declare({ queues, methods, isTentative: true }),
      (error) => engine.isOutage(error),
    );
    this.#workers.declare({ queues, methods: own });
  }
}

/** @param stuck a command, or a name for a row that holds none */
function reportStuck(
  runtime: AsyncRuntime,
  methods: DurableMethods,
  stuck: Command | string,
  cause: unknown,
): void {
  const report = (name: string, problem: string, id?: string, args: unknown[] = []): void => {
    const message = `${name} was committed, but ${problem}. It is tried again: ${messageOf(cause)}`;
    runtime.errors.report(new Error(message, { cause }), { id, name, args, executor: undefined });
  };
  if (typeof stuck === 'string') return report(stuck, 'cannot be read', stuck);
  if (isControl(stuck)) return report(`The control '${stuck.control}'`, 'cannot be applied');
  report(stuck.name, 'cannot be put in its queue', stuck.id, argumentsOf(methods, stuck));
}

function argumentsOf(methods: DurableMethods, job: Pick<NewJob, 'name' | 'call'>): unknown[] {
  try {
    return methods.codecFor(job.name).decode(job.call).args as unknown[];
  } catch {
    // Its row may be what is wrong with it.
    return [];
  }
}
