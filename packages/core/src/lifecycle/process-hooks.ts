import { constants } from 'node:os';
import { processWide } from '../process-wide.js';

type Signal = 'SIGTERM' | 'SIGINT';

/** Under npm one Ctrl-C arrives twice, so only a later one counts as a second. */
const SECOND_CTRL_C_MILLIS = 500;

export interface HookedApplication {
  /** Drains and closes, without Nest's hooks. */
  close(): Promise<void>;
  /** Reports all unfinished work, synchronously. */
  abandon(reason: string): void;
}

/**
 * signal-exit, and code like it, ends the process only if it is the last listener. It would wait
 * for us while we wait for it. Such a listener can be told only by its looking at the others.
 */
function yieldsToOthers(listener: unknown): boolean {
  return /\.(listenerCount|listeners)\(/.test(String(listener));
}

/** Drains every application of the process on a signal that nobody else handles. */
class ProcessHooks {
  readonly #applications = new Set<HookedApplication>();
  readonly #busy = new Set<HookedApplication>();
  /** Signals that another listener has taken on. */
  readonly #handedOver = new Set<string | symbol>();
  #drainingSince: number | undefined;

  add(application: HookedApplication): void {
    this.#applications.add(application);
    this.#update();
  }

  remove(application: HookedApplication): void {
    this.#applications.delete(application);
    this.#busy.delete(application);
    if (this.#applications.size === 0) this.#handedOver.clear();
    this.#update();
  }

  setBusy(application: HookedApplication, isBusy: boolean): void {
    if (isBusy) this.#busy.add(application);
    else this.#busy.delete(application);
    this.#update();
  }

  /**
   * A process with a listener cannot be interrupted in a synchronous loop, so Ctrl-C has one only
   * while there is work to lose. SIGTERM always has one: a signal that arrives just as its listener
   * is removed is lost, and no supervisor sends it twice.
   */
  #update(): void {
    const hasApplications = this.#applications.size > 0;
    const isBusy = this.#busy.size > 0 || this.#drainingSince !== undefined;
    const isOurs = (signal: Signal): boolean => hasApplications && !this.#handedOver.has(signal);
    setListener('SIGTERM', this.#onSignal, isOurs('SIGTERM'));
    setListener('SIGINT', this.#onSignal, isOurs('SIGINT') && isBusy);
    setListener('removeListener', this.#onListenerRemoved, this.#handedOver.size > 0);
    setListener('exit', this.#onExit, hasApplications);
  }

  readonly #onSignal = (signal: Signal): void => {
    const others = process.listeners(signal).filter((listener) => listener !== this.#onSignal);
    if (this.#drainingSince !== undefined) {
      const isSecond = performance.now() - this.#drainingSince > SECOND_CTRL_C_MILLIS;
      if (signal === 'SIGINT' && isSecond) this.#endBy(signal);
    } else if (others.every(yieldsToOthers)) {
      this.#drainingSince = performance.now();
      this.#update();
      const closing = Array.from(this.#applications, (application) => application.close());
      void Promise.all(closing).then(() => this.#endBy(signal));
    } else {
      // With `enableShutdownHooks()` or a handler of the user's, `app.close()` does the draining.
      // We step aside, so that the listeners after us find the process as it would be without us.
      this.#handedOver.add(signal);
      this.#update();
    }
  };

  /** A handler that removes itself and raises the signal again would end the process under tasks. */
  readonly #onListenerRemoved = (event: string | symbol): void => {
    if (!this.#handedOver.has(event) || process.listenerCount(event) > 0) return;
    if (this.#busy.size === 0) return;
    this.#handedOver.delete(event);
    this.#update();
  };

  #endBy(signal: Signal): void {
    for (const application of this.#applications) {
      application.abandon(`the process ended by ${signal}`);
      this.remove(application);
    }
    process.kill(process.pid, signal);
    // Process 1 of a container is not ended by a signal that it has no handler for.
    setTimeout(() => process.exit(128 + constants.signals[signal]), 500);
  }

  readonly #onExit = (): void => {
    for (const application of this.#applications) application.abandon('the process exited');
  };
}

/** Ours goes first, so that a listener added with `once` is still there to be seen. */
function setListener(event: string, listener: (name: never) => void, isWanted: boolean): void {
  const emitter: NodeJS.EventEmitter = process;
  const known = listener as (...args: unknown[]) => void;
  if (emitter.listeners(event).includes(known) === isWanted) return;
  if (isWanted) emitter.prependListener(event, known);
  else emitter.off(event, known);
}

export const processHooks = processWide('process-hooks', () => new ProcessHooks());
