import { isDeepStrictEqual } from 'node:util';
import { AsyncConfigurationError } from 'nestjs-async';
import { loadPeer, logError, threadRole } from 'nestjs-async/internal';
import type { AsyncRuntime, LifecycleParticipant } from 'nestjs-async/extension';
import { DurableJobs } from './durable-jobs.js';
import type { DeadLetterPage, DeadLetterQuery, QueueCounts } from './durable-jobs.js';
import { DurableMethods } from './durable-methods.js';
import type { DurableSettings } from './durable-options.js';
import { DURABLE } from './durable.decorator.js';
import { Enqueuer } from './enqueue/enqueuer.js';
import { DeadLetterTable } from './store/dead-letter-table.js';
import { JobStore } from './store/job-store.js';
import { Workers } from './worker/workers.js';

/** Two pools that look alike are still two pools. */
function isSameSettings(left: DurableSettings, right: DurableSettings): boolean {
  return left.database === right.database && isDeepStrictEqual(left, right);
}

/** Joins the parts to one application's runtime. */
export class DurableEngine extends DurableJobs implements LifecycleParticipant {
  readonly hasWorkers: boolean;
  readonly #deadLetters: DeadLetterTable;
  readonly #workers: Workers;

  private constructor(
    runtime: AsyncRuntime,
    settings: DurableSettings,
    private readonly store: JobStore,
    private readonly methods: DurableMethods,
  ) {
    super();
    this.hasWorkers = settings.workers && !threadRole.isPoolThread;
    this.#deadLetters = new DeadLetterTable(store);
    this.#workers = new Workers(runtime, store, this.#deadLetters, methods);

    const enqueuer = new Enqueuer(runtime, store);
    runtime.lifecycle.add(this);
    runtime.discovery.onMethod(DURABLE, (method, provider) => {
      const { queue } = methods.register(method, provider);
      if (!threadRole.isPoolThread) this.#workers.serve(queue, settings.queues?.get(queue));
      // This is for lazy modules. At boot `init` waits for the same queue, and fails if it does.
      store.ensureQueue(queue).catch((error) => logError(`Cannot create '${queue}'`, error));
    });
    runtime.dispatcher.intercept(DURABLE, (method, _instance, args) =>
      enqueuer.enqueue(methods.of(method), args),
    );
  }

  /** One for each application, however often the module is imported. */
  static of(runtime: AsyncRuntime, settings: DurableSettings): Promise<DurableEngine> {
    const known = runtime.shared('durable', () => ({
      settings,
      engine: this.#open(runtime, settings),
    }));
    if (isSameSettings(known.settings, settings)) return known.engine;
    throw new AsyncConfigurationError(
      'DurableModule is imported twice, with different options. It is global: keep one import.',
    );
  }

  static async #open(runtime: AsyncRuntime, settings: DurableSettings): Promise<DurableEngine> {
    // It is ESM-only, so a static import would keep this entry point from loading in CommonJS Jest.
    const devalue = await loadPeer('DurableModule', 'devalue', () => import('devalue'));
    const store = await JobStore.open(settings.database, [...(settings.queues?.keys() ?? [])]);
    return new DurableEngine(runtime, settings, store, new DurableMethods(settings, devalue));
  }

  async init(): Promise<void> {
    await Promise.all(this.methods.queues().map((queue) => this.store.ensureQueue(queue)));
  }

  async start(): Promise<void> {
    if (this.hasWorkers) await this.#workers.start();
  }

  stop(): Promise<void> {
    return this.#workers.stop();
  }

  drained(): Promise<void> {
    return this.#workers.close();
  }

  /** Last of all, so that the shutdown hooks of other modules can still enqueue. */
  close(): Promise<void> {
    return this.store.close();
  }

  async queues(): Promise<QueueCounts[]> {
    const [queues, dead] = await Promise.all([this.store.counts(), this.#deadLetters.counts()]);
    return queues.map((counts) => ({ ...counts, deadLetters: dead.get(counts.queue) ?? 0 }));
  }

  deadLetters(query: DeadLetterQuery = {}): Promise<DeadLetterPage> {
    return this.#deadLetters.page(query);
  }

  async argumentsOf(id: string): Promise<unknown[] | undefined> {
    const envelope = await this.#deadLetters.envelopeOf(id);
    if (!envelope) return undefined;
    const handler = this.methods.handlerFor(envelope);
    if (handler) return handler.method.codec.decode(envelope).args;
    throw new Error(`This process has no @Durable method that can read '${envelope.name}'.`);
  }

  retry(id: string): Promise<boolean> {
    return this.#deadLetters.revive(id);
  }

  delete(id: string): Promise<boolean> {
    return this.#deadLetters.delete(id);
  }

  runDue(): Promise<number> {
    return this.#workers.runDue();
  }
}
