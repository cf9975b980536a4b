import { AsyncConfigurationError } from '../options/configuration-error.js';
import { integerFrom, quoted } from '../options/parsers.js';
import type { ExecutorBackend, Executors } from '../seams/executors.js';
import type { Task, TaskDefinition } from '../task/task.js';
import { DeadlockResolver } from './deadlock-resolver.js';
import { parseExecutorOptions } from './executor-options.js';
import type { ExecutorOptions, ExecutorSettings } from './executor-options.js';
import { PoolExecutor, type ExecutorServices } from './pool-executor.js';
import { StopRelay } from './stop-relay.js';
import { WaitGraph } from './wait-graph.js';

export class ExecutorRegistry implements Executors {
  readonly #executors = new Map<string, PoolExecutor>();
  readonly #services: ExecutorServices;

  constructor(
    services: Omit<ExecutorServices, 'waits' | 'stops'>,
    private readonly createBackend: (name: string, option: unknown) => ExecutorBackend | undefined,
  ) {
    const graph = new WaitGraph();
    const waits = new DeadlockResolver(graph, this.#executors);
    this.#services = { ...services, waits, stops: new StopRelay(graph, this.#executors) };
  }

  all(): PoolExecutor[] {
    return [...this.#executors.values()];
  }

  find(name: string): PoolExecutor | undefined {
    return this.#executors.get(name);
  }

  get(name: string, wantedBy: string): PoolExecutor {
    const executor = this.find(name);
    if (executor) return executor;
    throw new AsyncConfigurationError(
      `${wantedBy} uses the executor '${name}', which does not exist. ` +
        `Known executors: ${quoted(this.#executors.keys())}. ` +
        'Use one of them, or add it to AsyncModule.forRoot({ executors }).',
    );
  }

  ensure(name: string, options: ExecutorOptions): PoolExecutor {
    return this.find(name) ?? this.add(name, parseExecutorOptions(options, `Executor '${name}'`));
  }

  resize(name: string, concurrency: number): void {
    const slots = integerFrom(1)(concurrency, `The concurrency of '${name}'`);
    this.get(name, 'A change of concurrency').resize(slots);
  }

  requireEventLoop(name: string, wantedBy: string): void {
    if (!this.get(name, wantedBy).hasBackend) return;
    throw new AsyncConfigurationError(
      `${wantedBy} cannot run on the executor '${name}', which is a threadPool(). Configure ` +
        `'${name}' without threadPool(), and move the heavy part to an @Async method ` +
        'on a thread pool with another name.',
    );
  }

  define(work: Omit<TaskDefinition, 'errors' | 'waits' | 'stops'>): TaskDefinition {
    const { name, executor, timeout, run } = work;
    const { errors, waits, stops } = this.#services;
    return { name, timeout, errors, waits, stops, executor, run };
  }

  /** Hands a task to its executor. If that is missing or cannot run it, the task fails. */
  execute(task: Task): void {
    let executor: PoolExecutor;
    try {
      executor = this.get(task.executor, task.name);
      if (!task.target) executor.checkTakesFunctions();
    } catch (error) {
      task.fail(error);
      return task.end();
    }
    executor.execute(task);
  }

  add(name: string, settings: ExecutorSettings): PoolExecutor {
    const backend = settings.backend && this.createBackend(name, settings.backend);
    const executor = new PoolExecutor(name, settings, backend, this.#services);
    this.#executors.set(name, executor);
    return executor;
  }
}
