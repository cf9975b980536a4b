import type { MessagePort } from 'node:worker_threads';
import type { TaskJob } from 'nestjs-async/extension';
import { CloneCheck, restoreBuffers } from './clone-check.js';
import type { JobUpdate } from './protocol.js';
import { explainSendFailure } from './thread-errors.js';
import { packForThread, rebuildFromThread } from './thread-thrown.js';

/** A busy loop must not flood the main thread, so progress is sent this often in a period at most. */
const PROGRESS_LIMIT = { count: 10, millis: 100 };

/** What `currentJob()` stands for in a thread. It sends what it is given to the real job. */
export class RemoteJob implements TaskJob {
  hasEnded = false;
  #period = { endsAt: 0, count: 0 };
  #held: { progress: unknown; readonly timer: NodeJS.Timeout } | undefined;
  readonly #reported = new Set<string>();

  constructor(
    readonly id: string,
    private readonly method: string,
    private readonly port: MessagePort,
  ) {}

  setProgress(progress: unknown): void {
    // A loop that never yields lets no timer fire, so each call looks at the clock.
    const now = performance.now();
    if (now >= this.#period.endsAt)
      this.#period = { endsAt: now + PROGRESS_LIMIT.millis, count: 0 };
    this.#held ??= { progress, timer: setTimeout(() => this.#sendHeld(), PROGRESS_LIMIT.millis) };
    this.#held.progress = progress;
    if (this.#period.count++ < PROGRESS_LIMIT.count) this.#sendHeld();
  }

  setResult(result: unknown): void {
    this.#send('result', result);
  }

  /** Comes before the reply, since the thread's next call may be another job's. */
  end(): void {
    this.#sendHeld();
    this.hasEnded = true;
  }

  #sendHeld(): void {
    const held = this.#held;
    if (!held) return;
    this.#held = undefined;
    clearTimeout(held.timer);
    this.#send('progress', held.progress);
  }

  /** A value that cannot be copied must not fail the attempt, or the work would be done again. */
  #send(type: 'progress' | 'result', value: unknown): void {
    if (this.hasEnded) return;
    const subject = (): string => `the ${type} of ${this.method}`;
    try {
      const { buffers } = new CloneCheck().add(value, subject);
      this.port.postMessage({ type, value, buffers } satisfies JobUpdate);
    } catch (error) {
      if (this.#reported.has(type)) return;
      this.#reported.add(type);
      const thrown = packForThread(explainSendFailure(subject(), error));
      this.port.postMessage({ type: 'error', thrown } satisfies JobUpdate);
    }
  }
}

/** In the main thread: gives the real job what a `RemoteJob` has sent. */
export function applyUpdate(job: TaskJob, update: JobUpdate): void {
  if (update.type === 'error') return job.report?.(rebuildFromThread(update.thrown));
  restoreBuffers(update.buffers);
  if (update.type === 'progress') job.setProgress(update.value);
  else job.setResult(update.value);
}
