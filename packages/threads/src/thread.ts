import { MessageChannel, receiveMessageOnPort } from 'node:worker_threads';
import type { MessagePort, ResourceLimits, Worker } from 'node:worker_threads';
import { AsyncConfigurationError } from 'nestjs-async';
import { endsWithin, messageOf } from 'nestjs-async/internal';
import type { Piscina } from 'piscina';
import { rebuildThrown } from './error-codec.js';
import type { BootReport, BootRequest, Call, Reply } from './protocol.js';

export interface ThreadPlan {
  readonly Piscina: typeof Piscina;
  readonly workerFile: string;
  readonly resourceLimits: ResourceLimits | undefined;
  readonly request: Omit<BootRequest, 'port'>;
}

interface Caller {
  readonly resolve: (reply: Reply) => void;
  readonly reject: (cause: unknown) => void;
}

/**
 * One worker thread and its Nest application, for one life. Each has a Piscina of its own, because
 * a shared one cannot be told to boot or to close a particular thread. Calls take a port of their
 * own: core has queued them already, and `Piscina.run` made a round trip over half as dear again.
 */
export class Thread {
  readonly booted: Promise<BootReport>;
  isReady = false;
  hasWorked = false;
  #piscina: Piscina | undefined;
  #worker: Worker | undefined;
  #port: MessagePort | undefined;
  #caller: Caller | undefined;
  #ended: Promise<void> | undefined;

  /** @param onIdleDeath called if the thread dies while it has nothing to do */
  constructor(
    plan: Promise<ThreadPlan>,
    private readonly onIdleDeath: (cause: unknown) => void,
  ) {
    this.booted = this.#boot(plan).catch(async (error: unknown) => {
      await this.end();
      throw error;
    });
  }

  /** Throws if the call cannot be sent. Rejects if the thread dies or is ended. */
  run(call: Call, transfers: ArrayBuffer[] | undefined): Promise<Reply> {
    this.#port!.postMessage(call, transfers);
    this.#worker!.ref();
    this.hasWorked = true;
    return new Promise((resolve, reject) => (this.#caller = { resolve, reject }));
  }

  /** Gives the application's shutdown hooks `limit` milliseconds, and says if that was enough. */
  async close(limit: number): Promise<boolean> {
    const closing = this.booted.then(
      () => (this.isReady ? this.#ask('close', undefined) : undefined),
      () => {},
    );
    try {
      return await endsWithin(limit, closing);
    } finally {
      await this.end();
    }
  }

  /** Stops it at once, even in a busy loop. */
  end(cause: unknown = 'it was ended'): Promise<void> {
    this.isReady = false;
    this.#takeCaller()?.reject(cause);
    this.#port?.close();
    // Piscina would start another thread if a dying one exited after `destroy` had finished.
    if (this.#piscina) this.#piscina.options.minThreads = 0;
    return (this.#ended ??= this.#piscina?.destroy() ?? Promise.resolve());
  }

  async #boot(plan: Promise<ThreadPlan>): Promise<BootReport> {
    const { Piscina, workerFile, resourceLimits, request } = await plan;
    if (this.#ended) throw new Error('The thread was ended before it had started.');
    this.#piscina = new Piscina({
      filename: workerFile,
      minThreads: 1,
      maxThreads: 1,
      resourceLimits,
      recordTiming: false,
      // By default a thread blocks in Atomics.wait between piscina's tasks, which would freeze the
      // port, the timers and the sockets of its application.
      atomics: 'disabled',
    });
    this.#piscina.on('error', this.#onDeath);
    this.#worker = this.#piscina.threads[0]!;
    this.#worker.once('exit', (code) => this.#onDeath(`it exited with code ${code}`));

    const { port1, port2: port } = new MessageChannel();
    this.#port = port1.on('message', this.#onReply).on('messageerror', this.#onDeath);
    port1.unref();
    const report = await this.#ask<BootReport>('boot', { ...request, port }, [port]).catch(
      (cause: unknown) => Promise.reject(bootFailure(request, cause)),
    );
    this.isReady = !this.#ended;
    return report;
  }

  async #ask<Result>(
    name: 'boot' | 'close',
    request: BootRequest | undefined,
    transferList: MessagePort[] = [],
  ): Promise<Result> {
    const reply = (await this.#piscina!.run(request, { name, transferList })) as Reply<Result>;
    if (reply[0]) return reply[1];
    throw rebuildThrown(reply[1]);
  }

  #takeCaller(): Caller | undefined {
    const caller = this.#caller;
    this.#caller = undefined;
    if (caller) this.#worker!.unref();
    return caller;
  }

  readonly #onReply = (reply: Reply): void => this.#takeCaller()?.resolve(reply);

  readonly #onDeath = (cause: unknown): void => {
    if (!this.isReady) return;
    // The news of a death can overtake the thread's last reply.
    const last = receiveMessageOnPort(this.#port!);
    if (last) this.#onReply(last.message as Reply);
    const wasIdle = !this.#caller;
    void this.end(cause);
    if (wasIdle) this.onIdleDeath(cause);
  };
}

function bootFailure({ executor, entry }: ThreadPlan['request'], cause: unknown): Error {
  const hint = /\.[cm]?ts$/.test(entry) ? ' A thread needs the compiled .js file.' : '';
  return new AsyncConfigurationError(
    `Executor '${executor}' could not boot its entry ${entry} in a thread.${hint} ` +
      messageOf(cause),
    { cause },
  );
}
