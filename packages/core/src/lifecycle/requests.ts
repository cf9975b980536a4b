import { tap, type Observable } from 'rxjs';
import { Gate } from './gate.js';

/** How long a handler is waited for if it may be a long poll or a subscription, which never end. */
export const LONG_POLL_MILLIS = 3_000;

export interface OpenRequest {
  readonly name: string;
  /** Whether it is worth waiting for now, because it may still submit a task. */
  readonly holdsDrain: boolean;
}

/** The HTTP requests and the messages that the application is working on. */
export class Requests {
  readonly httpGate = new Gate();
  readonly messageGate = new Gate();
  /** How many HTTP requests have reached their handler. */
  httpCount = 0;
  onBegin: (() => void) | undefined;
  readonly #open = new Set<OpenRequest>();

  add(request: OpenRequest): void {
    this.#open.add(request);
    this.onBegin?.();
  }

  remove(request: OpenRequest): void {
    this.#open.delete(request);
  }

  forgetAll(): void {
    this.#open.clear();
  }

  /** @returns a function that lists which of the requests that are open now still hold the drain */
  snapshot(): () => OpenRequest[] {
    const begun = [...this.#open];
    return () => begun.filter((request) => this.#open.has(request) && request.holdsDrain);
  }

  /** @returns the function that marks the end */
  begin(name: string, patience = Infinity): () => void {
    const giveUpAt = performance.now() + patience;
    const request = {
      name,
      get holdsDrain() {
        return performance.now() < giveUpAt;
      },
    };
    this.add(request);
    return () => this.remove(request);
  }
}

/** Follows a handler until its first value: one that streams its answer may never complete. */
export function untilFirstValue<Value>(
  answer: Observable<Value>,
  begin: () => () => void,
): Observable<Value> {
  let end: (() => void) | undefined;
  const finish = (): void => end?.();
  return answer.pipe(tap({ subscribe: () => (end = begin()), next: finish, finalize: finish }));
}
