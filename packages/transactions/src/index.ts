export { TransactionalEventListener } from './listener.decorator.js';
export type {
  EventName,
  TransactionalEventListenerOptions,
  TransactionPhase,
} from './listener.decorator.js';
export { currentTransaction, trackTransaction, type TrackOptions } from './track-transaction.js';
export { NoTransactionError, UnexpectedRollbackError } from './transaction.js';
export type { Transaction, TransactionOutcome, TransactionSql } from './transaction.js';
export { TransactionalEventsModule } from './transactional-events.module.js';
export { withTypeOrmTransactionEvents } from './typeorm-transactional.js';
