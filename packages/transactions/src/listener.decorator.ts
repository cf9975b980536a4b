import { annotate, type Annotation } from 'nestjs-async/extension';

export const PHASES = [
  'before-commit',
  'after-commit',
  'after-rollback',
  'after-completion',
] as const;

export type TransactionPhase = (typeof PHASES)[number];

/** As for `@OnEvent`: an array is the segments of one name, not a list of events. */
export type EventName = string | symbol | (string | symbol)[];

export interface TransactionalEventListenerOptions {
  /** Default `'after-commit'`. */
  phase?: TransactionPhase;
  /** With no transaction, run at once. Default `false`: `emit` throws. */
  fallbackExecution?: boolean;
  /** Lower runs earlier. Default: after every listener that has an order. */
  order?: number;
}

export const LISTENER: Annotation<{
  event: EventName;
  options: TransactionalEventListenerOptions;
}> = { name: '@TransactionalEventListener', module: 'TransactionalEventsModule.forRoot()' };

/** Hears an event of the application's EventEmitter2, at a phase of the publisher's transaction. */
export function TransactionalEventListener(
  event: EventName,
  options: TransactionalEventListenerOptions = {},
): MethodDecorator {
  return (prototype, key, descriptor) =>
    annotate(LISTENER, { event, options }, prototype, key, descriptor);
}
