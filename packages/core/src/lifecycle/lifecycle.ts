import { inCleanContext } from '../context/clean-context.js';
import type { LifecycleParticipant, LifecycleSteps } from '../seams/lifecycle.js';
import { Requests } from './requests.js';
import { abandonWorkOf, Shutdown } from './shutdown.js';
import type { Work } from './work.js';

/** Leads the participants through boot, and holds the one shutdown. */
export class Lifecycle implements LifecycleSteps {
  shutdownTimeout = 25_000;
  readonly requests = new Requests();
  readonly #participants: LifecycleParticipant[] = [];
  #shutdown: Shutdown | undefined;

  constructor(private readonly work: Work) {}

  get isShuttingDown(): boolean {
    return this.#shutdown !== undefined;
  }

  add(participant: LifecycleParticipant): void {
    this.#participants.push(participant);
  }

  async init(): Promise<void> {
    for (const participant of this.#participants) await participant.init?.();
  }

  async start(): Promise<void> {
    for (const participant of this.#participants) {
      if (!this.isShuttingDown) await inCleanContext(() => participant.start?.());
    }
  }

  /** A failed boot returns no application that the user could close, so pools and threads would stay. */
  async closeIfFails(bootStep: () => Promise<void>): Promise<void> {
    try {
      await bootStep();
    } catch (error) {
      await this.shutdown().close();
      throw error;
    }
  }

  /** The first call sets `isShuttingDown`. */
  shutdown(): Shutdown {
    const { work, requests, shutdownTimeout } = this;
    return (this.#shutdown ??= new Shutdown(work, requests, this.#participants, shutdownTimeout));
  }

  /** Reports all unfinished work at once, for a process that is about to end. */
  abandon(reason: string): void {
    abandonWorkOf(this.#participants, reason);
    this.work.abandonNow(reason);
  }
}
