import { inCleanContext, nextTurn } from 'nestjs-async/internal';

const BATCH_SIZE = 500;
/** With two, one connection that has gone silent does not hold up every request. */
const BATCHES_IN_FLIGHT = 2;

interface Waiting<Request, Answer> {
  readonly request: Request;
  resolve(answer: Answer): void;
  reject(error: unknown): void;
}

/** Sends the requests that arrive together as one, so a thousand ticks cost a few round trips. */
export class RequestBatcher<Request extends { readonly job: string }, Answer> {
  #waiting: Waiting<Request, Answer>[] = [];
  #senders = 0;

  /**
   * @param send gives the answers in the order of the requests, which are all for different jobs
   * @param isShared whether an error is the store's as a whole, and not the fault of one request
   */
  constructor(
    private readonly send: (requests: Request[]) => Promise<Answer[]>,
    private readonly isShared: (error: unknown) => boolean,
  ) {}

  ask(request: Request): Promise<Answer> {
    return new Promise((resolve, reject) => {
      this.#waiting.push({ request, resolve, reject });
      if (this.#senders < BATCHES_IN_FLIGHT) void inCleanContext(() => this.#sendWaiting());
    });
  }

  async #sendWaiting(): Promise<void> {
    this.#senders++;
    await nextTurn();
    while (this.#waiting.length > 0) await this.#sendBatch(this.#takeBatch());
    this.#senders--;
  }

  #takeBatch(): Waiting<Request, Answer>[] {
    const batch = new Map<string, Waiting<Request, Answer>>();
    const rest: Waiting<Request, Answer>[] = [];
    for (const waiting of this.#waiting) {
      if (batch.size === BATCH_SIZE || batch.has(waiting.request.job)) rest.push(waiting);
      else batch.set(waiting.request.job, waiting);
    }
    this.#waiting = rest;
    return [...batch.values()];
  }

  async #sendBatch(batch: Waiting<Request, Answer>[]): Promise<void> {
    try {
      const answers = await this.send(batch.map(({ request }) => request));
      batch.forEach((waiting, index) => waiting.resolve(answers[index]!));
    } catch (error) {
      if (batch.length === 1 || this.isShared(error)) {
        return batch.forEach((waiting) => waiting.reject(error));
      }
      // Halving finds the request that is at fault, and lets the others through.
      await Promise.all([this.#sendBatch(batch.splice(batch.length / 2)), this.#sendBatch(batch)]);
    }
  }
}
