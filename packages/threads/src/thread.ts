import { MessageChannel, receiveMessageOnPort, Worker } from 'node:worker_threads';
import type { MessagePort, WorkerOptions } from 'node:worker_threads';
import { AsyncConfigurationError } from 'nestjs-async';
import type { TaskJob } from 'nestjs-async/extension';
import { endsWithin } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';
import { rebuildFromThread } from './thread-thrown.js';
import type { BootReport, BootRequest, Call, JobUpdate, Reply, WorkerData } from './protocol.js';
import { applyUpdate } from './remote-job.js';

export interface ThreadPlan {
  readonly workerFile: string;
  readonly options: Pick<WorkerOptions, 'env' | 'resourceLimits'>;
  readonly request: BootRequest;
}

interface Caller {
  readonly resolve: (reply: Reply) => void;
  readonly reject: (cause: unknown) => void;
}

/** One worker thread with its Nest application. It answers one request at a time. */
export class Thread {
  readonly booted: Promise<BootReport>;
  isReady = false;
  hasWorked = false;
  readonly #worker: Worker;
  readonly #port: MessagePort;
  #caller: Caller | undefined;
  /** The durable job that the latest call is an attempt at. */
  #job: TaskJob | undefined;
  #pendingReply: Promise<Reply> | undefined;
  #ended: Promise<unknown> | undefined;

  /** @param onIdleDeath called if the thread dies while it has nothing to do */
  constructor(
    { workerFile, options, request }: ThreadPlan,
    private readonly onIdleDeath: (cause: unknown) => void,
  ) {
    const { port1, port2 } = new MessageChannel();
    const workerData: WorkerData = { nestjsAsyncPort: port2 };
    this.#worker = new Worker(workerFile, { ...options, workerData, transferList: [port2] })
      .on('error', this.#onDeath)
      .on('exit', (code) => this.#onDeath(`it exited with code ${code}`));
    this.#port = port1.on('message', this.#onMessage).on('messageerror', this.#onDeath);
    port1.unref();
    this.booted = this.#boot(request);
  }

  /** Throws if the call cannot be sent. Rejects if the thread dies or is ended. */
  run(call: Call, transfers: ArrayBuffer[] | undefined, job?: TaskJob): Promise<Reply> {
    const reply = this.#send(call, transfers);
    this.#job = job;
    this.hasWorked = true;
    return reply;
  }

  /** Gives the application's shutdown hooks `limit` milliseconds, and says if that was enough. */
  async close(limit: number): Promise<boolean> {
    const closeWhenIdle = async (): Promise<void> => {
      await this.booted.then(() => this.#pendingReply).catch(() => {});
      if (this.isReady) resultOf(await this.#send('close'));
      await this.end();
    };
    return endsWithin(limit, closeWhenIdle()).finally(() => void this.end());
  }

  /** Stops it at once, even in a busy loop. A native call runs on until it returns. */
  async end(cause: unknown = 'it was ended'): Promise<void> {
    this.isReady = false;
    this.#takeCaller()?.reject(cause);
    this.#port.close();
    await (this.#ended ??= this.#worker.terminate());
  }

  async #boot(request: BootRequest): Promise<BootReport> {
    try {
      const report = resultOf(await this.#send(request)) as BootReport;
      this.isReady = !this.#ended;
      return report;
    } catch (cause) {
      await this.end();
      const { executor, entry } = request;
      const hint = /\.[cm]?ts$/.test(entry) ? ' A thread needs the compiled .js file.' : '';
      throw new AsyncConfigurationError(
        `Executor '${executor}' could not boot its entry ${entry} in a thread.${hint} ` +
          messageOf(cause),
        { cause },
      );
    }
  }

  /** A thread keeps the process alive only while it owes a reply. */
  #send(request: BootRequest | Call | 'close', transfers?: ArrayBuffer[]): Promise<Reply> {
    if (this.#ended) return Promise.reject(new Error('it ended right after its boot'));
    this.#port.postMessage(request, transfers);
    this.#worker.ref();
    return (this.#pendingReply = new Promise((resolve, reject) => {
      this.#caller = { resolve, reject };
    }));
  }

  #takeCaller(): Caller | undefined {
    const caller = this.#caller;
    this.#caller = this.#pendingReply = this.#job = undefined;
    if (caller) this.#worker.unref();
    return caller;
  }

  readonly #onMessage = (message: Reply | JobUpdate): void => {
    if (Array.isArray(message)) this.#takeCaller()?.resolve(message);
    else if (this.#job) applyUpdate(this.#job, message);
  };

  readonly #onDeath = (cause: unknown): void => {
    if (this.#ended) return;
    // The news of a death can overtake the thread's last messages.
    for (let last; (last = receiveMessageOnPort(this.#port));) {
      this.#onMessage(last.message as Reply | JobUpdate);
    }
    const wasIdle = !this.#caller;
    void this.end(cause);
    if (wasIdle) this.onIdleDeath(cause);
  };
}

function resultOf(reply: Reply): unknown {
  if (reply[0]) return reply[1];
  throw rebuildFromThread(reply[1]);
}
