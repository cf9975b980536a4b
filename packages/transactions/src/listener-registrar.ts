import type { ModuleRef } from '@nestjs/core';
import type { EventEmitter2 } from '@nestjs/event-emitter';
import { AsyncConfigurationError } from 'nestjs-async';
import type { AsyncRuntime, DiscoveredProvider, TaskMethod } from 'nestjs-async/extension';
import { listenerSettingsOf } from './listener-options.js';
import { LISTENER, type EventName } from './listener.decorator.js';
import { TransactionalListener } from './transactional-listener.js';

/** With the fields that EventEmitter2 has but does not declare. */
type Emitter = EventEmitter2 & { event: EventName; wildcard?: boolean };

/** Subscribes the listeners at discovery, so that they hear what `onModuleInit` publishes. */
export class ListenerRegistrar {
  constructor(
    private readonly runtime: AsyncRuntime,
    private readonly moduleRef: ModuleRef,
    private readonly emitterClass: typeof EventEmitter2,
  ) {
    runtime.discovery.onMethod(LISTENER, (method, provider) => this.#subscribe(method, provider));
    runtime.lifecycle.add({ init: () => void this.#emitters() });
  }

  #subscribe(method: TaskMethod, provider: DiscoveredProvider): void {
    for (const settings of listenerSettingsOf(method)) {
      const listener = new TransactionalListener(this.runtime, method, provider, settings);
      for (const emitter of this.#emitters()) {
        if (!emitter.wildcard) refusePattern(method, settings.event);
        const hear = (...args: unknown[]): unknown => listener.hear(nameOf(emitter.event), args);
        emitter.on(settings.event, hear);
      }
    }
  }

  /** Each `EventEmitterModule.forRoot()` makes an emitter, and a publisher may hold any of them. */
  #emitters(): Set<Emitter> {
    try {
      const found = this.moduleRef.get(this.emitterClass, { strict: false, each: true });
      return new Set(found as Emitter[]);
    } catch (cause) {
      throw new AsyncConfigurationError(
        "TransactionalEventsModule needs the application's event emitter. " +
          'Add EventEmitterModule.forRoot() to the imports of the application.',
        { cause },
      );
    }
  }
}

function nameOf(event: EventName): string {
  return [event].flat().map(String).join('.');
}

function refusePattern(method: TaskMethod, event: EventName): void {
  if (!Array.isArray(event) && !String(event).includes('*')) return;
  throw new AsyncConfigurationError(
    `${method.name} listens to the pattern '${nameOf(event)}', which the emitter would never ` +
      'match. Use EventEmitterModule.forRoot({ wildcard: true }), or repeat ' +
      `${LISTENER.name} for each event.`,
  );
}
