import { Logger } from '@nestjs/common';
import { startTimer, type Timer } from '../time/timers.js';

const PATIENCE_MILLIS = 5_000;

const logger = new Logger('AsyncModule');

/** Calls from constructors and factories, made before their executor or interceptor is there. */
export class EarlyCalls {
  isOpen = true;
  #parked: (() => void)[] = [];
  #warning: Timer | undefined;

  park(method: string, retry: () => void): void {
    this.#parked.push(retry);
    this.#warning ??= startTimer(PATIENCE_MILLIS, () =>
      logger.warn(
        `${method} was called during boot, and still waits for the options of its module. If a ` +
          'forRootAsync factory awaits that call, boot cannot go on: move it to onModuleInit.',
      ),
    );
  }

  /** Something has arrived. A call that needs something else parks again. */
  retry(): void {
    this.#warning?.cancel();
    this.#warning = undefined;
    this.#parked.splice(0).forEach((call) => call());
  }

  /** Nothing more is to come. */
  close(): void {
    this.isOpen = false;
    this.retry();
  }
}
