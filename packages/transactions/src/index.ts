export { currentTransaction } from './current-transaction.js';
export { TransactionalEventListener } from './listener.decorator.js';
export type {
  EventName,
  TransactionalEventListenerOptions,
  TransactionPhase,
} from './listener.decorator.js';
export { trackTransaction, withinTransaction, type TrackOptions } from './track-transaction.js';
export { trackTransactionsOf } from './track-transactions-of.js';
export type {
  HandleDescription,
  TransactionAdapter,
  TransactionTracker,
} from './transaction-adapter.js';
export { NoTransactionError, UnexpectedRollbackError } from './transaction.js';
export type { Transaction, TransactionOutcome, TransactionSql } from './transaction.js';
export type { TransactionSqlOptions } from './transaction.js';
export { TransactionTrackingModule } from './transaction-tracking.module.js';
export { TransactionalEventsModule } from './transactional-events.module.js';
export { withTypeOrmTransactionEvents } from './typeorm-transactional.js';
