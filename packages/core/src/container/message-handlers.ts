import type { WebSocketAdapter } from '@nestjs/common';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import type { Observable } from 'rxjs';

// Global interceptors reach a connected microservice only with `inheritAppConfig`, and a gateway
// only from Nest 12 on. So their handlers are wrapped where Nest looks them up.

type Handler = (...args: unknown[]) => unknown;

/** Runs one call of a handler, with its guards, pipes and interceptors. */
export type AroundHandler = (call: () => unknown) => unknown;

interface MessageServer {
  getHandlers(): Map<string, Handler>;
}

/** A proxy keeps the fields that Nest puts on a handler. */
function surround<Wrapped extends Handler>(handler: Wrapped, around: AroundHandler): Wrapped {
  return new Proxy(handler, {
    apply: (target, self, args: unknown[]) => around(() => target.apply(self, args)),
  });
}

export function surroundMicroserviceHandlers(
  modules: ModulesContainer,
  around: AroundHandler,
): void {
  // Early releases of Nest 11 do not announce their servers.
  const registry = modules as { getRpcTargetRegistry?(): Observable<MessageServer> };
  registry.getRpcTargetRegistry?.().subscribe((server) => {
    const handlers = server.getHandlers();
    const find = handlers.get.bind(handlers);
    handlers.get = (pattern) => {
      const handler = find(pattern);
      return handler && surround(handler, around);
    };
  });
}

/** Nest has chosen the adapter before the first `onModuleInit`, if there is a gateway. */
export function surroundGatewayHandlers(config: ApplicationConfig, around: AroundHandler): void {
  const adapter = config.getIoAdapter() as WebSocketAdapter | null;
  if (!adapter) return;
  const bind = adapter.bindMessageHandlers.bind(adapter);
  adapter.bindMessageHandlers = (client, handlers, transform): unknown => {
    const surrounded = handlers.map((it) => ({ ...it, callback: surround(it.callback, around) }));
    return bind(client, surrounded, transform);
  };
}
