import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { HttpAdapterHost } from '@nestjs/core';

type FastifyHook = (request: unknown, reply: { raw: ServerResponse }, done: () => void) => void;

interface Fastify {
  readonly initialConfig: { readonly forceCloseConnections?: boolean | 'idle' };
  addHook(name: 'onRequest', hook: FastifyHook): void;
}

/** Fastify has no public way to put a hook before those that it has. */
function prependHook(fastify: Fastify, hook: FastifyHook): void {
  const key = Object.getOwnPropertySymbols(fastify).find(
    ({ description }) => description === 'fastify.hooks',
  );
  if (key) (Reflect.get(fastify, key) as { onRequest: FastifyHook[] }).onRequest.unshift(hook);
}

/** An HTTP/2 server has no methods to close connections. */
type NodeServer = Pick<Server, 'close' | 'listening' | 'prependListener'> & Partial<Server>;

/** Whether the method has `@Sse()`. */
export function isEventStream(handler: object): boolean {
  return Reflect.getMetadata('__sse__', handler) === true;
}

/** The application's server, on Express or Fastify. It does nothing in an application that has none. */
export class HttpServer {
  constructor(private readonly host: HttpAdapterHost) {}

  /** Whether Nest's or Fastify's `forceCloseConnections` will cut the connections that are open. */
  get forcesClose(): boolean {
    // Nest's adapters collect their connections only with that option.
    const adapter = this.#adapter as { openConnections?: Set<unknown> } | undefined;
    if (adapter?.openConnections?.size) return true;
    return this.#fastify?.initialConfig.forceCloseConnections === true;
  }

  /** `listener` may hear of one response twice. */
  onResponse(listener: (response: ServerResponse) => void): void {
    if (this.#fastify) {
      // On `localhost`, Fastify listens with a second server that Nest does not know.
      const hook: FastifyHook = (_, reply, done) => {
        listener(reply.raw);
        done();
      };
      // The first comes before middleware. The second also reaches plugins that have been loaded.
      prependHook(this.#fastify, hook);
      this.#fastify.addHook('onRequest', hook);
    } else {
      this.#server?.prependListener('request', (_: IncomingMessage, response: ServerResponse) =>
        listener(response),
      );
    }
  }

  close(): void {
    if (this.#server?.listening) this.#server.close();
  }

  closeIdleConnections(): void {
    this.#server?.closeIdleConnections?.();
  }

  closeAllConnections(): void {
    this.#server?.closeAllConnections?.();
  }

  get #adapter(): HttpAdapterHost['httpAdapter'] | undefined {
    return this.host.httpAdapter;
  }

  get #server(): NodeServer | undefined {
    return this.#adapter?.getHttpServer() as NodeServer | undefined;
  }

  get #fastify(): Fastify | undefined {
    const adapter = this.#adapter;
    return adapter?.getType() === 'fastify' ? adapter.getInstance<Fastify>() : undefined;
  }
}
