import { Logger } from '@nestjs/common';
import { errorClassName, messageOf } from 'nestjs-async/internal/codec';
import { inCleanContext } from '../context/clean-context.js';
import { startTimer, type Timer } from '../time/timers.js';
import { logError } from './log-error.js';

/** How many entries are logged in full: of one kind, and of all the kinds of one key. */
const PER_KIND = 3;
const PER_KEY = 20;

/** An outage can fail a thousand schedules, each with a name of its own. Further keys count as one. */
const KEY_LIMIT = 30;

const FIRST_COUNT_MILLIS = 5_000;
const COUNT_MILLIS = 60_000;

interface Repeats {
  logged: number;
  readonly loggedByKind: Map<string, number>;
  folded: number;
  /** The first count comes early, to show the size of a flood. */
  isCounting?: boolean;
  example: { level: 'warn' | 'error'; message: string };
  timer: Timer | undefined;
}

/** Messages that differ only in an id or a number are of one kind. */
export const kindOf = (text: string): string =>
  text.slice(0, 200).replace(/[\da-f-]*\d[\da-f-]*/gi, '#');

/**
 * A log for what may happen thousands of times. The first few entries of a key are logged in full.
 * The rest are counted, and the count is logged once a minute. A quiet minute starts it afresh.
 */
export class FoldedLog {
  readonly #logger: Logger;
  readonly #repeats = new Map<string, Repeats>();

  constructor(context: string) {
    this.#logger = new Logger(context);
  }

  warn(key: string, message: string): void {
    if (this.#admit(key, message, { level: 'warn', message })) this.#logger.warn(message);
  }

  error(key: string, subject: string, error: unknown): void {
    const message = `${subject}: ${messageOf(error)}`;
    const kind = `${errorClassName(error)} ${message}`;
    if (this.#admit(key, kind, { level: 'error', message })) logError(subject, error, this.#logger);
  }

  /** Logs the counts so far. Call it at shutdown, because the timer keeps no process alive. */
  flush(): void {
    for (const repeats of this.#repeats.values()) {
      repeats.timer?.cancel();
      this.#logCount(repeats);
    }
    this.#repeats.clear();
  }

  /** Whether to log the entry in full. If not, it is counted. */
  #admit(givenKey: string, text: string, example: Repeats['example']): boolean {
    let key = kindOf(givenKey);
    if (this.#repeats.size >= KEY_LIMIT && !this.#repeats.has(key)) key = '';
    let repeats = this.#repeats.get(key);
    if (!repeats) {
      repeats = { logged: 0, loggedByKind: new Map(), folded: 0, example, timer: undefined };
      this.#repeats.set(key, repeats);
      this.#countAfter(COUNT_MILLIS, key, repeats);
    }
    const kind = kindOf(text);
    const loggedOfKind = repeats.loggedByKind.get(kind) ?? 0;
    if (loggedOfKind < PER_KIND && repeats.logged < PER_KEY) {
      repeats.loggedByKind.set(kind, loggedOfKind + 1);
      repeats.logged++;
      return true;
    }
    if (repeats.folded === 0) repeats.example = example;
    if (repeats.folded++ === 0 && !repeats.isCounting) {
      repeats.isCounting = true;
      this.#countAfter(FIRST_COUNT_MILLIS, key, repeats);
    }
    return false;
  }

  #countAfter(delay: number, key: string, repeats: Repeats): void {
    const count = (): void => {
      if (repeats.folded === 0) return void this.#repeats.delete(key);
      this.#logCount(repeats);
      this.#countAfter(COUNT_MILLIS, key, repeats);
    };
    repeats.timer?.cancel();
    repeats.timer = inCleanContext(() => startTimer(delay, count, { background: true }));
  }

  #logCount(repeats: Repeats): void {
    const { folded, example } = repeats;
    if (folded > 0) this.#logger[example.level](`${folded} more like this: ${example.message}`);
    repeats.folded = 0;
  }
}
