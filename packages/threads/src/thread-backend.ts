import { Logger } from '@nestjs/common';
import { AsyncConfigurationError, TaskAbandonedError, TaskRejectedError } from 'nestjs-async';
import type { TaskView } from 'nestjs-async';
import { ASYNC, loadPeer, messageOf } from 'nestjs-async/extension';
import type { AsyncRuntime, ExecutorBackend } from 'nestjs-async/extension';
import type { LifecycleParticipant, TaskMethod } from 'nestjs-async/extension';
import { CallPacker } from './call-packer.js';
import { restoreBuffers } from './cargo.js';
import { rebuildThrown } from './error-codec.js';
import type { Reply } from './protocol.js';
import { ThreadCrew } from './thread-crew.js';
import { ThreadCloneError, ThreadCrashError } from './thread-errors.js';
import { findThreadFiles } from './thread-files.js';
import type { ThreadPoolSettings } from './thread-pool-options.js';
import { ThreadWiring } from './thread-wiring.js';
import type { Thread, ThreadPlan } from './thread.js';

/** What the threads' shutdown hooks still get when the drain has used up `shutdownTimeout`. */
const LEAST_CLOSE_MILLIS = 1_000;

const logger = new Logger('ThreadPool');

/** Makes one attempt on a thread. The queue, retry, timeouts and the drain are core's. */
export class ThreadBackend implements ExecutorBackend, LifecycleParticipant {
  readonly #crew: ThreadCrew;
  readonly #wiring: ThreadWiring;
  readonly #packer: CallPacker;
  #deadline = 0;

  constructor(
    private readonly executor: string,
    private readonly settings: ThreadPoolSettings,
    private readonly runtime: AsyncRuntime,
  ) {
    this.#crew = new ThreadCrew(executor, () => this.#makePlan());
    this.#wiring = new ThreadWiring(executor, settings.entry);
    this.#packer = new CallPacker(runtime.contexts);
    runtime.discovery.onMethod(ASYNC, (method) => {
      if (method.executor === executor) this.#wiring.addMethod(method);
    });
    runtime.lifecycle.add(this);
  }

  async init(): Promise<void> {
    try {
      const report = await this.#crew.start(this.settings.threads).catch(this.#explainBootFailure);
      this.#wiring.check(report, this.runtime.contexts.names);
    } catch (error) {
      await this.#crew.close(this.runtime.lifecycle.shutdownTimeout);
      throw error;
    }
  }

  stop(): void {
    this.#deadline = performance.now() + this.runtime.lifecycle.shutdownTimeout;
  }

  close(): Promise<void> {
    return this.#crew.close(Math.max(this.#deadline - performance.now(), LEAST_CLOSE_MILLIS));
  }

  async invoke(method: TaskMethod, task: TaskView): Promise<unknown> {
    if (this.#crew.isClosed) {
      throw new TaskRejectedError(task.name, this.executor, 'its threads have shut down');
    }
    const thread = this.#crew.take();
    let reply: Reply;
    try {
      if (!thread.isReady) {
        await thread.booted.catch(this.#explainBootFailure);
        task.signal.throwIfAborted();
      }
      reply = await this.#runOn(thread, method, task);
    } finally {
      this.#crew.release(thread);
    }
    restoreBuffers(reply[2]);
    if (reply[0]) return reply[1];
    throw rebuildThrown(reply[1], method.errorClasses, this.settings.errors);
  }

  async #runOn(thread: Thread, method: TaskMethod, task: TaskView): Promise<Reply> {
    const [call, transfers] = this.#packer.pack(method, task);
    const { signal } = task;
    const end = (): void => void thread.end();
    signal.addEventListener('abort', end);
    try {
      const reply = await thread.run(call, transfers);
      signal.throwIfAborted();
      return reply;
    } catch (cause) {
      return await this.#lose(thread, task, cause);
    } finally {
      signal.removeEventListener('abort', end);
    }
  }

  /**
   * The attempt keeps its place in the executor until the new thread has booted. Otherwise the boot
   * would count against the timeout of the next task, and one timeout would cause the next.
   */
  async #lose(thread: Thread, { name, signal }: TaskView, cause: unknown): Promise<never> {
    const isCloneError = (cause as Partial<Error> | null)?.name === 'DataCloneError';
    const error = isCloneError
      ? new ThreadCloneError(`the data of ${name}`, messageOf(cause).replace(/\.$/, ''), { cause })
      : new ThreadCrashError(name, cause);
    // The task may yet time out during that boot, and then this would be told nowhere.
    if (!signal.aborted) logger.warn(error.message);
    if (signal.reason instanceof TaskAbandonedError) void this.#crew.discard(thread);
    else await this.#crew.replace(thread);
    throw error;
  }

  async #makePlan(): Promise<ThreadPlan> {
    const { executor, runtime, settings } = this;
    const { Piscina } = await loadPeer('threadPool()', 'piscina@5', () => import('piscina'));
    const { worker, entry } = findThreadFiles(executor, settings.entry);
    const onEventLoop = runtime.executors.all().filter(({ hasBackend }) => !hasBackend);
    const fallbackOptions = {
      executors: Object.fromEntries(onEventLoop.map(({ name, limits }) => [name, limits])),
      shutdownTimeout: runtime.lifecycle.shutdownTimeout,
    };
    // Under Jest, process.env is a copy that a new thread would not inherit.
    const env = { ...process.env };
    const request = { entry, executor, fallbackOptions, env, logLevels: Logger['logLevels'] };
    return { Piscina, request, workerFile: worker, resourceLimits: settings.resourceLimits };
  }

  readonly #explainBootFailure = (cause: unknown): never => {
    const { entry } = this.settings;
    if (cause instanceof AsyncConfigurationError && cause.message.includes(entry)) throw cause;
    const hint = /\.[cm]?ts$/.test(entry) ? ' A thread needs the compiled .js file.' : '';
    throw new AsyncConfigurationError(
      `Executor '${this.executor}' could not boot its entry ${entry} in a thread.${hint} ` +
        messageOf(cause),
      { cause },
    );
  };
}
