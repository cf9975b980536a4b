import type { ExecutorRegistry } from '../executor/executor-registry.js';
import { DEFAULT_EXECUTOR } from '../executor/executor-token.js';
import type { PoolExecutor } from '../executor/pool-executor.js';
import type { PendingWorkList } from '../seams/lifecycle.js';
import type { Dispatcher, MethodInterceptor, TaskMethod } from '../seams/methods.js';
import type { Retries } from '../seams/outcomes.js';
import { keepReceipt } from '../task/receipts.js';
import { Task, type Job, type TaskExtras } from '../task/task.js';
import type { UncaughtErrors } from '../task/uncaught-errors.js';
import { missingModule, type Annotation } from './annotation.js';
import type { DecoratedMethod } from './decorated-method.js';
import { EarlyCalls } from './early-calls.js';
import type { CallHandler } from './method-proxy.js';

interface DispatcherServices {
  readonly executors: ExecutorRegistry;
  readonly errors: UncaughtErrors;
  readonly pending: PendingWorkList;
  readonly retrier: Retries;
  readonly isPassive: boolean;
}

export interface MethodTaskOptions extends TaskExtras {
  /** Default: the method's. */
  readonly name?: string;
  /** In milliseconds. Default: the method's, or else the executor's. */
  readonly timeout?: number;
}

/**
 * Decides what a call through a proxy does. The order is fixed, however the decorators are written:
 * the executor or an interceptor, then retry, then the method.
 */
export class MethodDispatcher implements Dispatcher {
  readonly #interceptors = new Map<string, MethodInterceptor>();
  readonly #earlyCalls = new EarlyCalls();

  constructor(private readonly services: DispatcherServices) {}

  intercept(annotation: Annotation, interceptor: MethodInterceptor): void {
    this.#interceptors.set(annotation.name, interceptor);
    this.#earlyCalls.retry();
  }

  /** Runs a method as a task on `executor`, with its `@Retryable` and `@Recover`. */
  submit(
    executor: PoolExecutor,
    method: TaskMethod,
    instance: object,
    args: readonly unknown[],
    options: MethodTaskOptions = {},
  ): Promise<unknown> {
    const { name = method.name, timeout = method.timeout } = options;
    const { errors } = this.services;
    const job = {
      name,
      timeout,
      errors,
      executor: executor.name,
      run: this.bodyOf(method, executor),
    };
    const task = new Task(job, instance, args, options);
    executor.execute(task);
    return task.promise;
  }

  onConfigured(): void {
    this.#earlyCalls.retry();
  }

  /** From here on, nothing that a call needs is still to come. */
  onWired(): void {
    this.#earlyCalls.close();
  }

  handlerFor(method: DecoratedMethod): CallHandler {
    const { interceptedBy, executor } = method;
    if (method.storesCalls) return this.#stored(method);
    if (interceptedBy) {
      return this.#watched(method, (target, args) => this.#intercepted(method, target, args));
    }
    const wouldBounce =
      this.services.isPassive && this.services.executors.find(executor ?? '')?.hasBackend !== false;
    if (executor !== undefined && !wouldBounce) return this.#pooled(method, executor);
    return this.#watched(method, async (target, args) => {
      const attempt = (): unknown => method.call(target, args);
      return await this.#withRetry(method, target, args, attempt);
    });
  }

  /** For a call that is no task: shutdown waits for it, and an unseen failure is reported. */
  #watched({ name }: TaskMethod, handle: CallHandler): CallHandler {
    const { errors, pending } = this.services;
    return (target, args) =>
      errors.watch(pending.track(name, handle(target, args)), { name, executor: undefined, args });
  }

  /** The call resolves to nothing. The interceptor's answer is kept for `receiptOf`. */
  #stored(method: DecoratedMethod): CallHandler {
    const { errors, pending } = this.services;
    const { name } = method;
    return (target, args) => {
      const receipt = this.#intercepted(method, target, args);
      const stored = pending.track(name, receipt).then(() => undefined);
      const call = errors.watch(stored, { name, executor: undefined, args });
      keepReceipt(call, receipt);
      return call;
    };
  }

  async #intercepted(method: DecoratedMethod, target: object, args: unknown[]): Promise<unknown> {
    const annotation = method.interceptedBy!;
    while (!this.#interceptors.has(annotation.name) && this.#earlyCalls.isOpen) {
      await new Promise<void>((resolve) => this.#earlyCalls.park(method.name, resolve));
    }
    const interceptor = this.#interceptors.get(annotation.name);
    if (!interceptor) throw missingModule(method.name, annotation);
    return interceptor(method, target, args);
  }

  #pooled(method: TaskMethod, executorName: string): CallHandler {
    const { executors, errors } = this.services;
    const { name, timeout } = method;
    let executor: PoolExecutor | undefined;
    let body: Job['run'];
    const job: Job = { name, timeout, errors, executor: executorName, run: (task) => body(task) };

    const bindAndExecute = (task: Task): void => {
      if (!executors.find(DEFAULT_EXECUTOR)) {
        return this.#earlyCalls.park(name, () => bindAndExecute(task));
      }
      try {
        executor = executors.get(executorName, name);
      } catch (error) {
        task.refuse(error);
        return task.promise.fail(error);
      }
      body = this.bodyOf(method, executor);
      executor.execute(task);
    };

    return (target, args) => {
      const task = new Task(job, target, args, undefined);
      if (executor) executor.execute(task);
      else bindAndExecute(task);
      return task.promise;
    };
  }

  bodyOf(method: TaskMethod, { backend }: PoolExecutor): Job['run'] {
    const attemptOnce: Job['run'] = backend
      ? (task) => backend.invoke(method, task)
      : (task) => method.call(task.target!, task.args);
    if (!method.retry) return attemptOnce;
    return (task) =>
      this.#withRetry(method, task.target!, task.args, (attempt) => {
        task.attempt = attempt;
        return attemptOnce(task);
      });
  }

  #withRetry(
    method: TaskMethod,
    target: object,
    args: readonly unknown[],
    attemptOnce: (attempt: number) => unknown,
  ): unknown {
    const { retrier } = this.services;
    if (!method.retry) return attemptOnce(1);
    return retrier
      .run(method.name, method.retry, attemptOnce)
      .catch((error: unknown) => retrier.recover(method, target, args, error));
  }
}
