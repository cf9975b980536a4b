import type { ServerResponse } from 'node:http';
import type { HttpServer } from '../container/http-server.js';
import { OpenResponse } from './open-response.js';
import { LONG_POLL_MILLIS, type Requests } from './requests.js';

const CHECK_MILLIS = 100;

/** Follows the open responses, and ends those that would keep Nest from closing the server. */
export class HttpIntake {
  readonly #open = new Map<ServerResponse, OpenResponse>();
  #isShuttingDown = false;
  #isServerClosing = false;
  #forcesClose = false;
  #watch: NodeJS.Timeout | undefined;

  constructor(
    private readonly server: HttpServer,
    private readonly requests: Requests,
  ) {}

  init(): void {
    this.server.onResponse((response) => this.#follow(response));
  }

  find(response: ServerResponse): OpenResponse | undefined {
    return this.#open.get(response);
  }

  /** @returns the function that marks the end of the handler */
  beginHandler(open: OpenResponse): () => void {
    this.requests.httpCount++;
    open.beginHandler();
    return () => {
      open.handler = 'returned';
      if (open.isClosed) this.requests.remove(open);
    };
  }

  stop(): void {
    this.#isShuttingDown = true;
    // With `forceCloseConnections`, the application has said that no request is worth waiting for.
    this.#forcesClose = this.server.forcesClose;
    for (const open of this.#open.values()) {
      open.checkIsIdle();
      if (this.#forcesClose) this.requests.remove(open);
    }
  }

  /** For a signal that Nest does not handle. Nothing else would close the server. */
  closeServer(): void {
    this.server.close();
    this.#endKeepAlive();
  }

  /** Nest is about to close the server, and then waits until every connection has ended. */
  watchResponses(limit: number): void {
    const deadline = performance.now() + limit;
    this.#endKeepAlive();
    this.#watch ??= setInterval(() => {
      const isLate = performance.now() >= deadline;
      for (const open of this.#open.values()) {
        if (isLate || open.checkIsIdle()) open.response.destroy();
      }
      if (isLate) this.server.closeAllConnections();
    }, CHECK_MILLIS).unref();
  }

  close(): void {
    clearInterval(this.#watch);
  }

  #endKeepAlive(): void {
    this.#isServerClosing = true;
    for (const response of this.#open.keys()) response.shouldKeepAlive = false;
  }

  #follow(response: ServerResponse): void {
    if (this.#open.has(response)) return;
    const open = new OpenResponse(response, this.#isShuttingDown);
    this.#open.set(response, open);
    if (!this.#forcesClose) this.requests.add(open);
    if (this.#isServerClosing) response.shouldKeepAlive = false;
    response.once('close', () => {
      open.isClosed = true;
      // A client that leaves while the guards run does not keep the handler from running.
      if (open.handler !== 'none' || response.headersSent) this.#forget(open);
      else setTimeout(() => this.#forget(open), LONG_POLL_MILLIS).unref();
      if (this.#isServerClosing) this.server.closeIdleConnections();
    });
  }

  #forget(open: OpenResponse): void {
    this.#open.delete(open.response);
    if (open.handler !== 'running') this.requests.remove(open);
  }
}
