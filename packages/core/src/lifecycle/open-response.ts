import type { ServerResponse } from 'node:http';
import { LONG_POLL_MILLIS, type OpenRequest } from './requests.js';

/** How long a handler that has returned is given to send its answer. */
const ANSWER_MILLIS = 250;

/** A stream that has sent nothing for this long counts as idle. */
const QUIET_MILLIS = 3_000;

/** One HTTP request, from its arrival until both its handler and its response have ended. */
export class OpenResponse implements OpenRequest {
  name = 'an HTTP request';
  /** `'none'` also for a request that middleware answers. An event stream counts as `'returned'`. */
  handler: 'none' | 'held' | 'running' | 'returned' = 'none';
  isClosed = false;
  /** When it arrived, and later when its handler began. */
  #since = performance.now();
  #bytes = -1;
  #lastActiveAt = 0;

  constructor(
    readonly response: ServerResponse,
    readonly cameDuringShutdown: boolean,
  ) {}

  get holdsDrain(): boolean {
    const { headersSent, writableEnded, req } = this.response;
    const isRunning = this.handler === 'running';
    const isStreaming = headersSent && !writableEnded;
    if (this.handler === 'held' || isStreaming || (writableEnded && !isRunning)) return false;
    if (this.handler === 'returned') return performance.now() - this.#since < ANSWER_MILLIS;
    // Nothing tells a slow guard or handler from a long poll, which may wait for a shutdown hook to
    // end it. And if the client has left, middleware may never pass the request on.
    const mayNeverEnd = req.method === 'GET' || (this.isClosed && !isRunning);
    return !mayNeverEnd || performance.now() - this.#since < LONG_POLL_MILLIS;
  }

  beginHandler(): void {
    this.handler = 'running';
    this.#since = performance.now();
  }

  /** Compares the connection's traffic with that at the last call. */
  checkIsIdle(): boolean {
    const { socket, writableEnded, writableLength } = this.response;
    const bytes = socket ? socket.bytesRead + socket.bytesWritten : 0;
    if (bytes !== this.#bytes || writableEnded || writableLength > 0) {
      this.#bytes = bytes;
      this.#lastActiveAt = performance.now();
    }
    return performance.now() - this.#lastActiveAt >= QUIET_MILLIS && !this.#isAnswerComing;
  }

  get #isAnswerComing(): boolean {
    // Headers that were passed to `writeHead` can be read back only from `_header`.
    const head = (this.response as { _header?: string })._header ?? '';
    if (/^content-type: *text\/event-stream/im.test(head)) return false;
    const isPipedInto = this.response.listenerCount('unpipe') > 0;
    return this.handler !== 'returned' || isPipedInto;
  }
}
