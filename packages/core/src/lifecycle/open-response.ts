import type { ServerResponse } from 'node:http';
import { LONG_POLL_MILLIS, type OpenRequest } from './requests.js';

/** The time that a request needs to get through middleware and guards. */
const ARRIVAL_MILLIS = 250;

/** A stream that has sent nothing for this long counts as idle. */
const QUIET_MILLIS = 3_000;

/** One HTTP request, from its arrival until both its handler and its response have ended. */
export class OpenResponse implements OpenRequest {
  name = 'an HTTP request';
  /** `'none'` also for a request that middleware answers. An event stream counts as `'returned'`. */
  handler: 'none' | 'held' | 'running' | 'returned' = 'none';
  isClosed = false;
  readonly #arrivedAt = performance.now();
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
    // Nothing tells a slow handler from a long poll, which may wait for a shutdown hook to end it.
    const mayBeLongPoll = req.method === 'GET' || this.handler === 'returned';
    const patience = isRunning ? LONG_POLL_MILLIS : ARRIVAL_MILLIS;
    return !mayBeLongPoll || performance.now() - this.#arrivedAt < patience;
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
