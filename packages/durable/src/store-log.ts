import { FoldedLog } from 'nestjs-async/internal';
import { messageOf } from 'nestjs-async/internal/codec';
import type { JobKind } from 'nestjs-async/internal/engine';

type UnservedJobs = Pick<JobKind, 'queue' | 'name'>;

const keyOf = ({ queue, name }: UnservedJobs): string => `${queue} ${name}`;

/** The warnings about the job store. Repeats are folded. */
export class StoreLog {
  readonly #log = new FoldedLog('DurableModule');
  #unserved = new Set<string>();
  #isClosed = false;

  /** After the drain the application may close its database, which fails upkeep and is no news. */
  warn(error: unknown): void {
    if (this.#isClosed) return;
    this.#log.warn('store', `The job store has failed, and is tried again: ${messageOf(error)}`);
  }

  warnOfSetup(message: string): void {
    this.#log.warn('setup', message);
  }

  /** Takes all that are unserved now, and warns of those that were not before. */
  warnOfUnserved(jobs: readonly UnservedJobs[], mayBeRenamed: (name: string) => boolean): void {
    const before = this.#unserved;
    this.#unserved = new Set(jobs.map(keyOf));
    for (const { queue, name } of jobs.filter((each) => !before.has(keyOf(each)))) {
      const cure = mayBeRenamed(name)
        ? ` If the method was renamed, give it @Durable({ formerNames: ['${name}'] }).`
        : '';
      this.#log.warn(
        'unserved jobs',
        `Queue '${queue}' has jobs '${name}' that no worker can run. They wait for one that serves ` +
          `the queue, and has their method and classes.${cure}`,
      );
    }
  }

  warnOfDeadlock({ message }: Error): void {
    this.#log.warn('deadlock', message);
  }

  warnOfWorkflow(name: string, message: string): void {
    this.#log.warn(`workflow ${name}`, message);
  }

  close(): void {
    this.#isClosed = true;
    this.#log.flush();
  }
}
