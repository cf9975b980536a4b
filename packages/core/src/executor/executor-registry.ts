import type { AsyncRuntime } from '../async-runtime.js';
import { AsyncConfigurationError } from '../options/configuration-error.js';
import { integerFrom, quoted } from '../options/parsers.js';
import { parseExecutorOptions } from './executor-options.js';
import type { ExecutorOptions, ExecutorSettings } from './executor-options.js';
import { PoolExecutor } from './pool-executor.js';

export const DEFAULT_EXECUTOR = 'default';

/** The application's executors: those that the user configured, and those of companions. */
export class ExecutorRegistry {
  readonly #executors = new Map<string, PoolExecutor>();

  constructor(private readonly runtime: AsyncRuntime) {}

  all(): PoolExecutor[] {
    return [...this.#executors.values()];
  }

  find(name: string): PoolExecutor | undefined {
    return this.#executors.get(name);
  }

  /** @param wantedBy names the class and the method in the error */
  get(name: string, wantedBy: string): PoolExecutor {
    const executor = this.find(name);
    if (executor) return executor;
    throw new AsyncConfigurationError(
      `${wantedBy} uses the executor '${name}', which does not exist. ` +
        `Known executors: ${quoted(this.#executors.keys())}. ` +
        'Use one of them, or add it to AsyncModule.forRoot({ executors }).',
    );
  }

  /** An executor for a companion's own tasks, unless the user has configured one by that name. */
  ensure(name: string, options: ExecutorOptions): PoolExecutor {
    return this.find(name) ?? this.add(name, parseExecutorOptions(options, `Executor '${name}'`));
  }

  /** Running tasks are left to finish, so a smaller limit holds once enough of them have. */
  resize(name: string, concurrency: number): void {
    const slots = integerFrom(1)(concurrency, `The concurrency of '${name}'`);
    this.get(name, 'A change of concurrency').resize(slots);
  }

  /** Throws if the executor is missing or is a thread pool. For work that cannot leave this thread. */
  requireEventLoop(name: string, wantedBy: string): void {
    if (!this.get(name, wantedBy).hasBackend) return;
    throw new AsyncConfigurationError(
      `${wantedBy} cannot run on the executor '${name}', which is a threadPool(). Configure ` +
        `'${name}' without threadPool(), and move the heavy part to an @Async method ` +
        'on a thread pool with another name.',
    );
  }

  add(name: string, settings: ExecutorSettings): PoolExecutor {
    const executor = new PoolExecutor(name, settings, this.runtime);
    this.#executors.set(name, executor);
    return executor;
  }
}
