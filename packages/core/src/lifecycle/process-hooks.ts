import { constants } from 'node:os';
import { processWide } from '../process-wide.js';
import type { Lifecycle } from './lifecycle.js';

const SIGNALS = ['SIGTERM', 'SIGINT'] as const;

/**
 * The widely used signal-exit package listens to every signal, but acts only when it is the last
 * listener, so it takes on no shutdown. Versions 3 and 4 keep their counts here.
 */
function countPassiveListeners(): number {
  type Counters = Record<PropertyKey, { count?: number } | undefined>;
  const version3 = (process as unknown as Counters).__signal_exit_emitter__;
  const version4 = (globalThis as unknown as Counters)[Symbol.for('signal-exit emitter')];
  return (version3?.count ?? 0) + (version4?.count ?? 0);
}

/** Drains every application of the process on a signal that nobody else handles. */
class ProcessHooks {
  readonly #applications = new Set<Lifecycle>();
  #isDraining = false;

  add(application: Lifecycle): void {
    if (this.#applications.size === 0) {
      // First in line, so that a listener added with `once` is still there to be counted.
      for (const signal of SIGNALS) process.prependListener(signal, this.#onSignal);
      process.on('exit', this.#onExit);
    }
    this.#applications.add(application);
  }

  remove(application: Lifecycle): void {
    this.#applications.delete(application);
    if (this.#applications.size === 0) this.#stopListening();
  }

  #stopListening(): void {
    for (const signal of SIGNALS) process.off(signal, this.#onSignal);
    process.off('exit', this.#onExit);
  }

  readonly #onSignal = (signal: NodeJS.Signals): void => {
    // With `enableShutdownHooks()` or a handler of the user's, `app.close()` does the draining.
    const isHandledElsewhere = process.listenerCount(signal) - countPassiveListeners() > 1;
    // A repeat is ignored, as Nest ignores it: under npm, one Ctrl-C arrives twice.
    if (isHandledElsewhere || this.#isDraining) return;
    this.#isDraining = true;
    void Promise.all(Array.from(this.#applications, (each) => each.close())).then(() => {
      this.#stopListening();
      process.kill(process.pid, signal);
      // Process 1 of a container is not ended by a signal that it has no handler for.
      setTimeout(() => process.exit(128 + constants.signals[signal]), 500);
    });
  };

  readonly #onExit = (): void => {
    for (const application of this.#applications) application.abandon('the process exited');
  };
}

export const processHooks = processWide('process-hooks', () => new ProcessHooks());
