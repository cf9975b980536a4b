import { AsyncConfigurationError } from 'nestjs-async';
import { invalidOption, oneOf, parseFlag, parseNumber, readOptions } from 'nestjs-async/internal';
import type { TaskMethod } from 'nestjs-async/extension';
import { LISTENER, PHASES, type EventName, type TransactionPhase } from './listener.decorator.js';

export interface ListenerSettings {
  readonly event: EventName;
  readonly phase: TransactionPhase;
  readonly fallbackExecution: boolean;
  readonly order: number | undefined;
}

const parsers = { phase: oneOf(PHASES), fallbackExecution: parseFlag, order: parseNumber };

const isSegment = (value: unknown): boolean =>
  typeof value === 'symbol' || (typeof value === 'string' && value !== '');

/** One entry for each `@TransactionalEventListener` on the method. */
export function listenerSettingsOf(method: TaskMethod): ListenerSettings[] {
  const label = `${method.name}: ${LISTENER.name}`;
  return method.annotations(LISTENER).map(({ event, options }) => {
    const segments = [event].flat();
    if (segments.length === 0 || !segments.every(isSegment)) {
      throw invalidOption(`${label}'s event`, "a name such as 'order.placed'", event);
    }
    const parsed = readOptions(options, parsers, label);
    const { phase = 'after-commit', fallbackExecution = false, order } = parsed;
    const { dispatchedBy } = method;
    if (phase === 'before-commit' && dispatchedBy) {
      throw new AsyncConfigurationError(
        `${method.name} is a before-commit listener and has ${dispatchedBy}, so it would run ` +
          `outside the transaction and could not stop the commit. Remove ${dispatchedBy}, or use ` +
          "the phase 'after-commit'.",
      );
    }
    return { event, phase, fallbackExecution, order };
  });
}
