import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import { Injectable } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { Runtime } from '../runtime.js';
import type { LifecycleParticipant } from '../seams/lifecycle.js';

interface FastifyHooks {
  addHook(
    name: 'onRequest',
    hook: (request: unknown, reply: { raw: ServerResponse }, done: () => void) => void,
  ): void;
}

/** An HTTP/2 server has no methods to close connections. */
type ClosableServer = Pick<Server, 'close' | 'listening' | 'prependListener'> & Partial<Server>;

/**
 * Closes the HTTP server at the start of shutdown and follows the requests in flight. Nest closes
 * it only after `onModuleDestroy`, when the database that those requests need may be gone.
 */
@Injectable()
export class HttpIntake implements LifecycleParticipant {
  /** Each open response, with the function that stops shutdown from waiting for it. */
  readonly #responses = new Map<ServerResponse, () => void>();
  #server: ClosableServer | undefined;

  constructor(
    private readonly adapterHost: HttpAdapterHost,
    private readonly runtime: Runtime,
  ) {
    runtime.lifecycle.add(this);
  }

  init(): void {
    const adapter = this.adapterHost.httpAdapter as HttpAdapterHost['httpAdapter'] | undefined;
    this.#server = adapter?.getHttpServer() as ClosableServer | undefined;
    if (adapter?.getType() === 'fastify') {
      // On `localhost`, Fastify listens with a second server that Nest does not know.
      adapter.getInstance<FastifyHooks>().addHook('onRequest', (_, reply, done) => {
        this.#follow(reply.raw);
        done();
      });
    } else {
      this.#server?.prependListener('request', (_: IncomingMessage, response: ServerResponse) =>
        this.#follow(response),
      );
    }
  }

  /** An event stream never ends by itself, so shutdown does not wait for it. */
  exemptStream(response: ServerResponse): void {
    this.#responses.get(response)?.();
  }

  stop(): void {
    if (this.#server?.listening) this.#server.close();
    for (const response of this.#responses.keys()) this.#windDown(response);
  }

  /** Event streams stay open until now, so that they can tell of the last tasks. */
  drained(): void {
    for (const response of this.#responses.keys()) response.destroy();
    this.#server?.closeIdleConnections?.();
  }

  #follow(response: ServerResponse): void {
    const { lifecycle } = this.runtime;
    const end = lifecycle.requests.begin('an HTTP request');
    this.#responses.set(response, end);
    response.once('close', () => {
      this.#responses.delete(response);
      end();
      if (lifecycle.isShuttingDown) this.#server?.closeIdleConnections?.();
    });
    if (lifecycle.isShuttingDown) this.#windDown(response);
  }

  #windDown(response: ServerResponse): void {
    response.shouldKeepAlive = false;
    // Headers that were passed to `writeHead` can be read back only from `_header`.
    const head = (response as { _header?: string })._header ?? '';
    if (/^content-type: *text\/event-stream/im.test(head)) this.exemptStream(response);
  }
}
