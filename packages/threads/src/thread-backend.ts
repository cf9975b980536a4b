import { Logger } from '@nestjs/common';
import { TaskAbandonedError, TaskRejectedError } from 'nestjs-async';
import { ASYNC, enabledLogLevels } from 'nestjs-async/internal';
import type { AsyncRuntime, BackendTask, ExecutorBackend } from 'nestjs-async/extension';
import type { LifecycleParticipant, TaskMethod } from 'nestjs-async/extension';
import { CallPacker } from './call-packer.js';
import { restoreBuffers } from './clone-check.js';
import { rebuildFromThread } from './thread-thrown.js';
import type { Reply } from './protocol.js';
import { ThreadPool } from './thread-pool.js';
import { explainSendFailure, ThreadCrashError } from './thread-errors.js';
import { findEntry, findWorkerFile } from './thread-files.js';
import type { ThreadPoolSettings } from './thread-pool-options.js';
import { ThreadWiring } from './thread-wiring.js';
import type { Thread, ThreadPlan } from './thread.js';

/** What the threads' shutdown hooks still get when the drain has used up `shutdownTimeout`. */
const MIN_CLOSE_MILLIS = 1_000;

const logger = new Logger('ThreadPool');

/** Makes one attempt on a thread. The queue, retry, timeouts and the drain are core's. */
export class ThreadBackend implements ExecutorBackend, LifecycleParticipant {
  readonly #pool: ThreadPool;
  readonly #wiring: ThreadWiring;
  readonly #packer: CallPacker;
  #deadline = 0;

  constructor(
    private readonly executor: string,
    private readonly settings: ThreadPoolSettings,
    private readonly runtime: AsyncRuntime,
  ) {
    this.#pool = new ThreadPool(executor, () => this.#makePlan());
    this.#wiring = new ThreadWiring(executor, settings.entry);
    this.#packer = new CallPacker(runtime);
    runtime.discovery.onMethod(ASYNC, (method) => {
      if (method.executor === executor) this.#wiring.addMethod(method);
    });
    runtime.lifecycle.add(this);
  }

  async init(): Promise<void> {
    try {
      const report = await this.#pool.start(this.settings.threads);
      this.#wiring.check(report, this.runtime.contexts);
    } catch (error) {
      await this.#pool.close(this.runtime.lifecycle.shutdownTimeout);
      throw error;
    }
  }

  stop(): void {
    this.#deadline = performance.now() + this.runtime.lifecycle.shutdownTimeout;
  }

  close(): Promise<void> {
    return this.#pool.close(Math.max(this.#deadline - performance.now(), MIN_CLOSE_MILLIS));
  }

  // A call that succeeds makes as few promises as it can: with AsyncLocalStorage, each is costly.
  invoke(method: TaskMethod, task: BackendTask): Promise<unknown> {
    if (this.#pool.isClosed) {
      const reason = 'its threads have shut down';
      return Promise.reject(new TaskRejectedError(task.name, this.executor, reason));
    }
    let thread: Thread;
    try {
      thread = this.#pool.take();
    } catch (error) {
      return Promise.reject(error as Error);
    }
    if (thread.isReady) return this.#runOn(thread, method, task);
    return thread.booted.then(() => {
      if (!task.isSettled) return this.#runOn(thread, method, task);
      return this.#pool.release(thread);
    });
  }

  #runOn(thread: Thread, method: TaskMethod, task: BackendTask): Promise<unknown> {
    let running: Promise<Reply>;
    try {
      running = thread.run(...this.#packer.pack(method, task), task.job);
    } catch (error) {
      this.#pool.release(thread);
      return Promise.reject(explainSendFailure(`the arguments of ${method.name}`, error));
    }
    // When shutdown has run out of time, there is no use in a replacement.
    task.onAbort = (reason) =>
      void (reason instanceof TaskAbandonedError ? this.#pool.discard(thread) : thread.end());
    const failAndReplace = (cause: unknown): Promise<never> => {
      task.onAbort = undefined;
      const error = new ThreadCrashError(task.name, cause);
      // Logged now: if the task times out while the new thread boots, its caller never sees this.
      if (!task.isSettled) logger.warn(error.message);
      // The attempt keeps its worker during that boot. Otherwise the boot would count against
      // the timeout of the next task, and one timeout would cause another.
      return this.#pool.replace(thread).then(() => Promise.reject(error));
    };
    return running.then((reply) => {
      if (task.isSettled) return failAndReplace('it was ended');
      task.onAbort = undefined;
      this.#pool.release(thread);
      restoreBuffers(reply[2]);
      if (reply[0]) return reply[1];
      throw rebuildFromThread(reply[1], method.errorClasses, this.settings.errors);
    }, failAndReplace);
  }

  #makePlan(): ThreadPlan {
    const { executor, runtime, settings } = this;
    const entry = findEntry(executor, settings.entry);
    const outline = {
      executors: runtime.executors
        .all()
        .map(({ name, limits, hasBackend }) => ({ name, limits, hasBackend })),
      shutdownTimeout: runtime.lifecycle.shutdownTimeout,
    };
    // Under Jest, process.env is a copy that a new thread would not inherit.
    const options = { env: { ...process.env }, resourceLimits: settings.resourceLimits };
    const request = { entry, executor, outline, logLevels: enabledLogLevels() };
    return { workerFile: findWorkerFile(), options, request };
  }
}
