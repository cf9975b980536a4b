import { setMaxListeners } from 'node:events';
import type { TaskEvents } from '../events/task-events.js';
import type { TaskMethod } from '../seams/methods.js';
import type { FailedAttempt, Retries } from '../seams/outcomes.js';
import { currentTask } from '../task/current-task.js';
import { nextTurn, startTimer } from '../time/timers.js';
import type { RetryPolicy } from './retry-policy.js';

/** A call that waits for its next attempt. */
interface BackoffWait {
  readonly name: string;
  /** The call fails with `error`, or goes on without one. */
  end(error?: Error): void;
}

/** Makes attempts in memory. It stops as soon as the task that it runs in is aborted. */
export class Retrier implements Retries {
  readonly waits = new Set<BackoffWait>();

  constructor(private readonly events: TaskEvents) {}

  async run<Result>(
    name: string,
    policy: RetryPolicy,
    attemptOnce: (attempt: number) => Result | PromiseLike<Result>,
    signal?: AbortSignal,
  ): Promise<Result> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await attemptOnce(attempt);
      } catch (error) {
        const task = currentTask();
        const signals = [task?.signal, signal].filter((each) => each !== undefined);
        const isAborted = signals.some((each) => each.aborted);
        if (isAborted) throw error;
        const delay = this.delayAfter({ name, policy, attempt, error, task });
        if (delay === undefined) throw error;
        await this.#wait(name, delay, signals);
        signals.forEach((each) => each.throwIfAborted());
      }
    }
  }

  delayAfter({ name, policy, attempt, error, task }: FailedAttempt): number | undefined {
    const delay = policy.delayAfter(attempt, error);
    if (delay !== undefined) {
      this.events.publish({ type: 'retrying', task, name, error, attempt, delay });
    }
    return delay;
  }

  async recover(
    method: TaskMethod,
    instance: object,
    args: readonly unknown[],
    error: unknown,
  ): Promise<unknown> {
    const task = currentTask();
    const recovery = method.recoveryFor(error);
    if (!recovery || task?.signal.aborted) throw error;
    this.events.publish({ type: 'recovering', task, name: method.name, error });
    return await recovery.call(instance, [error, ...args]);
  }

  #wait(name: string, delay: number, signals: readonly AbortSignal[]): Promise<void> {
    if (delay === 0 || signals.some((signal) => signal.aborted)) return nextTurn();
    return new Promise((resolve, reject) => {
      const wake = (): void => wait.end();
      const timer = startTimer(delay, wake);
      const wait: BackoffWait = {
        name,
        end: (error) => {
          timer.cancel();
          this.waits.delete(wait);
          signals.forEach((signal) => signal.removeEventListener('abort', wake));
          if (error) reject(error);
          else resolve();
        },
      };
      this.waits.add(wait);
      // A task may make any number of calls that wait side by side.
      if (signals.length > 0) setMaxListeners(0, ...signals);
      signals.forEach((signal) => signal.addEventListener('abort', wake));
    });
  }
}
