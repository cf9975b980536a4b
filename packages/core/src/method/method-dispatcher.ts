import type { ExecutorRegistry } from '../executor/executor-registry.js';
import type { PoolExecutor } from '../executor/pool-executor.js';
import type { PendingWorkList } from '../seams/lifecycle.js';
import type { Dispatcher, MethodInterceptor, TaskMethod } from '../seams/methods.js';
import type { Retries } from '../seams/outcomes.js';
import { keepReceipt } from '../task/receipts.js';
import type { TaskDetails } from '../task/task-info.js';
import { Task, type TaskDefinition } from '../task/task.js';
import type { UncaughtErrors } from '../task/uncaught-errors.js';
import { missingModule, type Annotation } from './annotation.js';
import type { DecoratedMethod } from './decorated-method.js';
import { EarlyCalls } from './early-calls.js';
import type { CallHandler } from './method-proxy.js';
import { unwrap } from './proxy-registry.js';

interface DispatcherServices {
  readonly executors: ExecutorRegistry;
  readonly errors: UncaughtErrors;
  readonly pending: PendingWorkList;
  readonly retrier: Retries;
  readonly isPassive: boolean;
}

/**
 * Decides what a call through a proxy does. The order is fixed, however the decorators are written:
 * the executor or an interceptor, then retry, then the method.
 */
export class MethodDispatcher implements Dispatcher {
  readonly #interceptors = new Map<string, MethodInterceptor>();
  readonly #earlyCalls = new EarlyCalls();
  #isConfigured = false;

  constructor(private readonly services: DispatcherServices) {}

  intercept(annotation: Annotation, interceptor: MethodInterceptor): void {
    this.#interceptors.set(annotation.name, interceptor);
    this.#earlyCalls.retry();
  }

  onConfigured(): void {
    this.#isConfigured = true;
    this.#earlyCalls.retry();
  }

  /** From here on, nothing that a call needs is still to come. */
  onWired(): void {
    this.#earlyCalls.close();
  }

  handlerFor(method: DecoratedMethod): CallHandler {
    const { interceptedBy, executor } = method;
    if (method.storesCalls) return (target, args) => this.store(method, target, args);
    if (interceptedBy) {
      return this.#watched(method, (target, args) => this.#intercepted(method, target, args));
    }
    const direct = this.#watched(method, async (target, args) => {
      const attempt = (): unknown => method.call(target, args);
      return await this.#withRetry(method, target, args, attempt);
    });
    if (executor === undefined) return direct;
    const pooled = this.#pooled(method, executor);
    const { executors, isPassive } = this.services;
    if (!isPassive) return pooled;
    // A passive application has no backends, and may lack executors, so those calls run right here.
    return (target, args) =>
      (executors.find(executor)?.hasBackend === false ? pooled : direct)(target, args);
  }

  /** For a call that is no task: shutdown waits for it, and an unseen failure is reported. */
  #watched({ name }: TaskMethod, handle: CallHandler): CallHandler {
    const { errors, pending } = this.services;
    return (target, args) =>
      errors.watch(pending.track(name, handle(target, args)), { name, executor: undefined, args });
  }

  /** The call resolves to nothing. The interceptor's answer is kept for `receiptOf`. */
  store(
    method: TaskMethod,
    instance: object,
    args: readonly unknown[],
    details?: TaskDetails,
  ): Promise<void> {
    const { errors, pending } = this.services;
    const { name } = method;
    const receipt = this.#intercepted(method as DecoratedMethod, unwrap(instance), args, details);
    const stored = pending.track(name, receipt).then(() => undefined);
    const call = errors.watch(stored, { name, executor: undefined, args });
    keepReceipt(call, receipt, args);
    return call;
  }

  async #intercepted(
    method: DecoratedMethod,
    target: object,
    args: readonly unknown[],
    details?: TaskDetails,
  ): Promise<unknown> {
    const annotation = method.interceptedBy!;
    while (!this.#interceptors.has(annotation.name) && this.#earlyCalls.isOpen) {
      await new Promise<void>((resolve) => this.#earlyCalls.park(method.name, resolve));
    }
    const interceptor = this.#interceptors.get(annotation.name);
    if (!interceptor) throw missingModule(method.name, annotation);
    return interceptor(method, target, args, details);
  }

  #pooled(method: TaskMethod, executor: string): CallHandler {
    const { executors } = this.services;
    const { name, timeout } = method;
    const run = this.bodyOf(method, executor);
    const definition = executors.define({ name, executor, timeout, run });
    const execute = (task: Task): void => {
      if (this.#isConfigured) executors.execute(task);
      else this.#earlyCalls.park(name, () => execute(task));
    };
    return (target, args) => {
      const task = new Task(definition, target, args);
      task.belongToCaller();
      execute(task);
      return task.promise;
    };
  }

  /** What a task does to run the method, with its `@Retryable` and `@Recover`. */
  bodyOf(method: TaskMethod, executorName: string, isOneAttempt = false): TaskDefinition['run'] {
    let executor: PoolExecutor | undefined;
    const attemptOnce = (task: Task): unknown => {
      const { backend } = (executor ??= this.services.executors.get(executorName, method.name));
      return backend ? backend.invoke(method, task) : method.call(task.target!, task.args);
    };
    if (!method.retry || isOneAttempt) return attemptOnce;
    return (task) =>
      this.#withRetry(method, task.target!, task.args, (attempt) => {
        task.beginAttempt(attempt);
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
