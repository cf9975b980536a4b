import { Injectable } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Observable } from 'rxjs';
import { Runtime } from '../runtime.js';

type MessageHandler = (...args: unknown[]) => unknown;

interface MessageServer {
  getHandlers(): Map<string, MessageHandler>;
}

/**
 * Makes shutdown wait for the handlers of a microservice that is connected to an HTTP application.
 * Global interceptors reach those only with `inheritAppConfig`.
 */
@Injectable()
export class MessageIntake {
  constructor(
    private readonly runtime: Runtime,
    modules: ModulesContainer,
  ) {
    // Early releases of Nest 11 do not announce their servers.
    const registry = modules as { getRpcTargetRegistry?(): Observable<MessageServer> };
    registry.getRpcTargetRegistry?.().subscribe((server) => this.#follow(server));
  }

  #follow(server: MessageServer): void {
    const { requests } = this.runtime.lifecycle;
    const handlers = server.getHandlers();
    const find = handlers.get.bind(handlers);
    const tracking: ProxyHandler<MessageHandler> = {
      apply: (handler, self, args) =>
        requests.track('a message', Promise.resolve(Reflect.apply(handler, self, args))),
    };
    handlers.get = (pattern) => {
      const handler = find(pattern);
      return handler && new Proxy(handler, tracking);
    };
  }
}
