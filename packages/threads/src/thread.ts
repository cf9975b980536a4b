import type { ResourceLimits } from 'node:worker_threads';
import { endsWithin } from 'nestjs-async/extension';
import type { Piscina } from 'piscina';
import { rebuildThrown } from './error-codec.js';
import type { BootReport, BootRequest, Call, Reply } from './protocol.js';

export interface ThreadPlan {
  readonly Piscina: typeof Piscina;
  readonly workerFile: string;
  readonly resourceLimits: ResourceLimits | undefined;
  readonly request: BootRequest;
}

/**
 * One worker thread and its Nest application, for one life. Each has a Piscina of its own: core
 * does the queueing, and a shared one could not be told to boot or to close a particular thread.
 */
export class Thread {
  readonly booted: Promise<BootReport>;
  isReady = false;
  #piscina: Piscina | undefined;
  #ended: Promise<void> | undefined;

  /** @param onDeath called if the thread dies while it has nothing to do */
  constructor(
    plan: Promise<ThreadPlan>,
    private readonly onDeath: (cause: unknown) => void,
  ) {
    this.booted = this.#boot(plan).catch(async (error: unknown) => {
      await this.end();
      throw error;
    });
  }

  /** Rejects only if the thread dies or the call cannot be sent. */
  run(call: Call, transferList: ArrayBuffer[] | undefined): Promise<Reply> {
    return this.#piscina!.run(call, transferList && { transferList }) as Promise<Reply>;
  }

  /** Gives the application's shutdown hooks `limit` milliseconds, and says if that was enough. */
  async close(limit: number): Promise<boolean> {
    const closing = this.booted.then(
      () => this.#ask('close', undefined),
      () => {},
    );
    try {
      return await endsWithin(limit, closing);
    } finally {
      await this.end();
    }
  }

  /** Stops it at once, even in a busy loop. */
  end(): Promise<void> {
    this.isReady = false;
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
      // By default an idle thread blocks in Atomics.wait, which would freeze the timers, the
      // sockets and the background tasks of its application.
      atomics: 'disabled',
    });
    const onDeath = (cause: unknown): void => {
      if (this.isReady) this.onDeath(cause);
    };
    this.#piscina.on('error', onDeath);
    this.#piscina.threads[0]!.once('exit', (code) => onDeath(`it exited with code ${code}`));
    const report = await this.#ask<BootReport>('boot', request);
    this.isReady = !this.#ended;
    return report;
  }

  async #ask<Result>(name: 'boot' | 'close', request: unknown): Promise<Result> {
    const reply = (await this.#piscina!.run(request, { name })) as Reply<Result>;
    if (reply[0]) return reply[1];
    throw rebuildThrown(reply[1]);
  }
}
