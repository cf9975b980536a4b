import { FoldedLog } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';

/** The warnings about the job store. Repeats are folded. */
export class StoreLog {
  readonly #log = new FoldedLog('DurableModule');
  readonly #unknownNames = new Set<string>();
  #isClosed = false;

  /** After the drain the application may close its database, which fails upkeep and is no news. */
  warn(error: unknown): void {
    if (this.#isClosed) return;
    this.#log.warn('store', `The job store has failed, and is tried again: ${messageOf(error)}`);
  }

  warnOfUnknownJobs(queue: string, name: string): void {
    if (this.#unknownNames.has(name)) return;
    this.#unknownNames.add(name);
    this.#log.warn(
      'unknown jobs',
      `Queue '${queue}' has jobs '${name}' whose method or classes this process lacks. They wait ` +
        'for one that has them. If the method was renamed, give it @Durable({ name }).',
    );
  }

  close(): void {
    this.#isClosed = true;
    this.#log.flush();
  }
}
